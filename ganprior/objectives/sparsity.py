"""Convex penalties on the image itself, each with its proximal step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from ganprior.errors import InputError, first_line
from ganprior.runtime.dct import dct, inverse_dct

# The wavelet transform stops before a side would fall below this.
COARSEST_SIDE = 4


class Sparsity(Protocol):
    """A penalty for `Sparse`. Both constants were tuned on validation digits and faces.

    Attributes:
        threshold: The `bound` at which the primal-dual method is quickest, for images on [0, 1].
        tolerance: Once ten iterations move x by less than this, its error hardly changes.
    """

    threshold: ClassVar[float]
    tolerance: ClassVar[float]

    def __call__(self, x: Tensor) -> Tensor:
        """The penalty for each row, before λ."""

    def sparse_form(self, x: Tensor) -> Tensor:
        """What the penalty wants to be sparse."""

    def shrink(self, x: Tensor, bound: Tensor, dual: Tensor) -> tuple[Tensor, Tensor]:
        """argmin ½‖u − x‖² + bound·penalty(u), and a dual point from which to start the next."""


@dataclass(frozen=True)
class L1:
    """‖Bx‖₁ for an orthonormal basis B."""

    transform: Callable[[Tensor], Tensor]
    inverse: Callable[[Tensor], Tensor]

    threshold: ClassVar = 0.25
    tolerance: ClassVar = 0.012

    def __call__(self, x: Tensor) -> Tensor:
        return self.transform(x).flatten(1).abs().sum(1)

    def sparse_form(self, x: Tensor) -> Tensor:
        return self.transform(x)

    def shrink(self, x: Tensor, bound: Tensor, dual: Tensor) -> tuple[Tensor, Tensor]:
        coefficients = self.transform(x)
        return self.inverse(coefficients - coefficients.clamp(-bound, bound)), dual


@dataclass(frozen=True)
class TotalVariation:
    """The sum of the gradient's length over pixels and channels (Rudin et al. 1992)."""

    threshold: ClassVar = 0.04
    tolerance: ClassVar = 0.005

    def __call__(self, x: Tensor) -> Tensor:
        return _length(differences(x)).flatten(1).sum(1)

    def sparse_form(self, x: Tensor) -> Tensor:
        return differences(x)

    def shrink(self, x: Tensor, bound: Tensor, dual: Tensor) -> tuple[Tensor, Tensor]:
        """One step towards it, which is enough for the primal-dual method."""
        dual = dual.add(differences(x - differences_adjoint(dual)), alpha=1 / 8)
        dual *= (bound / _length(dual)).clamp_(max=1)[:, None]
        return x - differences_adjoint(dual), dual


BASES = {"pixels": L1(torch.clone, torch.clone), "dct": L1(dct, inverse_dct)}


def differences(x: Tensor) -> Tensor:
    """Forward differences down and across, (B, 2, C, H, W), zero at the far edges."""
    field = x.new_zeros(len(x), 2, *x.shape[1:])
    field[:, 0, :, :-1], field[:, 1, :, :, :-1] = x.diff(dim=2), x.diff(dim=3)
    return field


def differences_adjoint(field: Tensor) -> Tensor:
    """For a field that is zero at the far edges."""
    down, across = field.unbind(1)
    x = -down - across
    x[:, :, 1:].add_(down[:, :, :-1])
    x[..., 1:].add_(across[..., :-1])
    return x


def _length(field: Tensor) -> Tensor:
    # The constant gives a flat patch a gradient of zero, not NaN.
    down, across = field.unbind(1)
    return (down.square().addcmul(across, across) + 1e-20).sqrt()


@dataclass(frozen=True)
class WaveletGroups:
    """The sum of the groups' lengths. A group is one place at one scale of an orthogonal wavelet.

    So is one place of the coarsest approximation. The last row or column of an odd side is free.
    """

    wavelet: str

    threshold: ClassVar = 0.2
    tolerance: ClassVar = 0.01

    def __call__(self, x: Tensor) -> Tensor:
        return self.sparse_form(x).sum(1)

    def sparse_form(self, x: Tensor) -> Tensor:
        if min(x.shape[2:]) < 2 * COARSEST_SIDE:
            return x.norm(dim=1).flatten(1)
        bands = self._bands(x)
        return torch.cat(
            [_group_lengths(bands).flatten(1), self.sparse_form(bands[:, :, 0, :, 0])], 1
        )

    def shrink(self, x: Tensor, bound: Tensor, dual: Tensor) -> tuple[Tensor, Tensor]:
        if min(x.shape[2:]) < 2 * COARSEST_SIDE:
            return x * (1 - bound / (x.norm(dim=1, keepdim=True) + 1e-10)).relu(), dual
        bands = self._bands(x)
        shrunk = bands * (1 - bound / _group_lengths(bands)).relu()[:, :, None, :, None]
        shrunk[:, :, 0, :, 0] = self.shrink(bands[:, :, 0, :, 0], bound, dual)[0]
        down, across = self._matrices(x)
        return x + down.T @ (shrunk - bands).flatten(4).flatten(2, 3) @ across, dual

    def _bands(self, x: Tensor) -> Tensor:
        """One level, (B, C, 2, H/2, 2, W/2). Each 2 is low-pass, then high-pass."""
        down, across = self._matrices(x)
        return (down @ x @ across.T).unflatten(3, (2, -1)).unflatten(2, (2, -1))

    def _matrices(self, x: Tensor) -> list[Tensor]:
        return [_analysis(self.wavelet, side, x.device) for side in x.shape[2:]]


def _group_lengths(bands: Tensor) -> Tensor:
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
