"""The named problems: how to measure known images, for experiments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ganprior.errors import InputError, look_up, unknown_name
from ganprior.images import read_mask
from ganprior.operators import Downsample, Identity, Mask, Matrix, Operator
from ganprior.seeds import stream

LARGEST_MATRIX = 2**30


@dataclass(frozen=True)
class Simulation(ABC):
    """A way to measure images. Its fields are the problem's options.

    Args:
        noise: The deviation of the Gaussian noise on each measurement.
    """

    noise: float = 0.01

    @abstractmethod
    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator: ...

    def deviation(self) -> float:
        return self.noise

    def __call__(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        operator = self.operator(x, ids, seed).to(x.device)
        clean = operator(x)
        draws = [torch.randn(clean.shape[1:], generator=stream("noise", seed, id_)) for id_ in ids]
        noise = self.deviation() * torch.stack(draws).to(x.device)
        return clean + noise * operator.observed(clean), operator


@dataclass(frozen=True)
class Sensing(Simulation):
    """y = Ax, with one A ~ N(0, 1/m) for all images. The noise is 0.1/√m unless given."""

    m: int = 100
    noise: float | None = None  # type: ignore[assignment]

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        if self.m * x[0].numel() > LARGEST_MATRIX:
            raise InputError(f"m={self.m} needs a matrix of over {LARGEST_MATRIX:,} entries")
        return _gaussian_matrix(self.m, x[0].numel(), seed)

    def deviation(self) -> float:
        return 0.1 / self.m**0.5 if self.noise is None else self.noise


@dataclass(frozen=True)
class Denoise(Simulation):
    noise: float = 0.1

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return Identity()


@dataclass(frozen=True)
class Inpaint(Simulation):
    """`mask` is centre, half, random, or an image file in which white marks what is missing."""

    mask: str = "centre"

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        height, width = x.shape[2:]
        known = torch.ones(height, width, dtype=torch.bool)
        if self.mask == "centre":
            known[height // 4 : height // 4 + height // 2, width // 4 : width // 4 + width // 2] = 0
        elif self.mask == "half":
            known[:, width // 2 :] = 0
        elif self.mask == "random":
            lots = [torch.rand(1, height, width, generator=stream("mask", seed, i)) for i in ids]
            known = torch.stack(lots) >= 0.8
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


PROBLEMS: dict[str, type[Simulation]] = {
    "sensing": Sensing,
    "denoise": Denoise,
    "inpaint": Inpaint,
    "super-resolve": SuperResolve,
}

_gaussian_matrix = lru_cache(maxsize=1)(Matrix.gaussian)


def find_simulation(problem: str, **options: Any) -> Simulation:
    kind = look_up("problem", problem, PROBLEMS)
    types: dict[str, Any] = {field.name: field.type for field in fields(kind)}
    for name, value in options.items():
        expected = look_up(f"option of {problem}", name, types)
        fits = isinstance(value, expected) or (type(value) is int and isinstance(0.0, expected))
        if not fits or (isinstance(value, int | float) and not 0 <= value < torch.inf):
            raise InputError(f"{value!r} is not a valid {name} for {problem}")
    return kind(**options)


def simulate(
    problem: str, x: Tensor, *, ids: Sequence[object] | None = None, seed: int = 0, **options: Any
) -> tuple[Tensor, Operator]:
    """Measure images as a named problem does, and return y and the operator.

    Args:
        problem: One of `PROBLEMS`.
        x: (B, C, H, W) in [0, 1].
        ids: With the seed, an image's id fixes its noise and its mask. By default, its position.
        options: The problem's, such as `m=100`.
    """
    x = torch.as_tensor(x)
    if not x.is_floating_point():
        raise InputError(f"x must be floating point on [0, 1], not {x.dtype}")
    names = [str(id_) for id_ in (range(len(x)) if ids is None else ids)]
    if x.ndim != 4 or len(x) == 0 or len(names) != len(x):
        raise InputError(f"x must be (B, C, H, W) with an id for each image, not {tuple(x.shape)}")
    return find_simulation(problem, **options)(x, names, seed)
