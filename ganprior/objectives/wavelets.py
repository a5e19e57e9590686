"""Structured sparsity: an edge shows in all three wavelet orientations and colours at once."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ganprior.errors import InputError, first_line

COARSEST_SIDE = 4


@dataclass(frozen=True)
class WaveletGroups:
    """The sum of the groups' lengths. A group is one place at one scale of an orthogonal wavelet.

    So is one place of the coarsest approximation. The last row or column of an odd side is free.
    """

    wavelet: str

    threshold: ClassVar = 0.2
    stillness: ClassVar = 0.01

    def __call__(self, x: Tensor) -> Tensor:
        return self.sparse_form(x).sum(1)

    def sparse_form(self, x: Tensor) -> Tensor:
        if min(x.shape[2:]) < 2 * COARSEST_SIDE:
            return x.norm(dim=1).flatten(1)
        bands = self._bands(x)
        return torch.cat([_lengths(bands).flatten(1), self.sparse_form(bands[:, :, 0, :, 0])], 1)

    def shrink(self, x: Tensor, bound: Tensor, dual: Tensor) -> tuple[Tensor, Tensor]:
        if min(x.shape[2:]) < 2 * COARSEST_SIDE:
            return x * (1 - bound / (x.norm(dim=1, keepdim=True) + 1e-10)).relu(), dual
        bands = self._bands(x)
        shrunk = bands * (1 - bound / _lengths(bands)).relu()[:, :, None, :, None]
        shrunk[:, :, 0, :, 0] = self.shrink(bands[:, :, 0, :, 0], bound, dual)[0]
        down, across = self._matrices(x)
        return x + down.T @ (shrunk - bands).flatten(4).flatten(2, 3) @ across, dual

    def _bands(self, x: Tensor) -> Tensor:
        """One level, (B, C, 2, H/2, 2, W/2). Each 2 is low-pass, then high-pass."""
        down, across = self._matrices(x)
        return (down @ x @ across.T).unflatten(3, (2, -1)).unflatten(2, (2, -1))

    def _matrices(self, x: Tensor) -> list[Tensor]:
        return [_analysis(self.wavelet, side, x.device) for side in x.shape[2:]]


def _lengths(bands: Tensor) -> Tensor:
    energy = bands.square().sum(1, keepdim=True)
    return (energy[:, :, 0, :, 1] + energy[:, :, 1].sum(3) + 1e-20).sqrt()


@cache
def _analysis(name: str, side: int, device: torch.device) -> Tensor:
    import pywt

    try:
        wavelet = pywt.Wavelet(name)
    except (TypeError, ValueError) as error:
        raise InputError(f"bad wavelet: {first_line(error)}") from error
    if not wavelet.orthogonal:
        raise InputError(f"the wavelet {name} is not orthogonal")
    halves = pywt.dwt(np.eye(side // 2 * 2, side), wavelet, "periodization", axis=0)
    return torch.tensor(np.concatenate(halves), dtype=torch.float32, device=device)
