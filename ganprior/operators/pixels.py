"""Operators whose measurements are themselves an image."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from ganprior.errors import InputError, require_positive, unknown_name
from ganprior.operators.operator import Operator
from ganprior.runtime.rows import as_tensor

FILTERS = "box", "bicubic", "unknown"


@dataclass(frozen=True, eq=False)
class Identity(Operator):
    """y = x."""

    def __call__(self, x: Tensor) -> Tensor:
        return x


@dataclass(frozen=True, eq=False)
class Downsample(Operator):
    """y = x, shrunk by a whole `factor`.

    Args:
        filter: `box` takes the mean of each block. `bicubic` is antialiased, as in MATLAB and
            Pillow. `unknown` is for a user's small image: a prior that has learned the usual
            filters allows for all of them, and any other takes it for `box`.
    """

    factor: int
    filter: str = "box"

    def __post_init__(self) -> None:
        require_positive(factor=self.factor)
        if self.filter not in FILTERS:
            raise unknown_name("filter", self.filter, FILTERS)

    def __call__(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        if height % self.factor or width % self.factor:
            raise InputError(f"the factor {self.factor} does not divide {height}×{width} pixels")
        if self.filter != "bicubic":
            return avg_pool2d(x, self.factor)
        size = height // self.factor, width // self.factor
        return interpolate(x, size, mode="bicubic", antialias=True)

    def image_shapes(self, measured: tuple[int, ...]) -> list[tuple[int, ...]]:
        return [(measured[0], *(self.factor * side for side in measured[1:]))] if measured else []


@dataclass(frozen=True, eq=False)
class Mask(Operator):
    """y = known · x. What y holds at the other pixels is ignored.

    Args:
        known: 1 or True where a pixel is observed. (H, W) or (C, H, W) for all images alike,
            or (B, 1, H, W) or (B, C, H, W) for a mask each.
    """

    known: Tensor

    by_row = ("known",)

    def __post_init__(self) -> None:
        known = as_tensor(self.known)
        if not 2 <= known.ndim <= 4:
            raise InputError(f"a mask must have 2 to 4 axes, not shape {tuple(known.shape)}")
        if known.dtype != torch.bool and not ((known == 0) | (known == 1)).all():
            raise InputError("a mask must hold only 1 (known) and 0 (missing)")
        object.__setattr__(self, "known", known.bool()[(None,) * (4 - known.ndim)])

    def __call__(self, x: Tensor) -> Tensor:
        if self.known.shape[2:] != x.shape[2:] or self.known.shape[1] not in (1, x.shape[1]):
            raise InputError(
                f"a mask of shape {tuple(self.known.shape[1:])} does not fit "
                f"images of shape {tuple(x.shape[1:])}"
            )
        return x * self.known

    def observed(self, y: Tensor) -> Tensor:
        return self.known

    def keep_known(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.where(self.known, y.clamp(0, 1), x)
