"""Problems whose measurements are a damaged image, from a known operator."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ganprior.errors import unknown_name
from ganprior.files.masks import read_mask
from ganprior.operators import Downsample, Identity, Mask, Operator, Quantise
from ganprior.simulation.simulation import Simulation, each_image


@dataclass(frozen=True)
class Denoise(Simulation):
    noise: float = 0.1

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return Identity()


@dataclass(frozen=True)
class Inpaint(Simulation):
    """`mask` is centre, half, random, or an image file that marks what is missing."""

    mask: str = "centre"

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        height, width = x.shape[2:]
        known = torch.ones(height, width, dtype=torch.bool)
        if self.mask == "centre":
            known[height // 4 : height // 4 + height // 2, width // 4 : width // 4 + width // 2] = 0
        elif self.mask == "half":
            known[:, width // 2 :] = 0
        elif self.mask == "random":
            lots = each_image(
                "mask", ids, seed, lambda g: torch.rand(1, height, width, generator=g)
            )
            known = lots >= 0.8
        elif Path(self.mask).suffix:
            known = ~torch.from_numpy(read_mask(Path(self.mask)))
        else:
            raise unknown_name("mask", self.mask, ["centre", "half", "random"])
        return Mask(known)


@dataclass(frozen=True)
class SuperResolve(Simulation):
    factor: int = 4

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return Downsample(self.factor)


@dataclass(frozen=True)
class Dequantize(Simulation):
    levels: int = 3

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return Quantise(self.levels)
