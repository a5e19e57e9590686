"""Compressed sensing of an image of any size, one block at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ganprior.errors import InputError
from ganprior.operators.matrix import Matrix
from ganprior.operators.operator import Operator
from ganprior.runtime.seeds import stream


@dataclass(frozen=True, eq=False)
class Blocks(Operator):
    """yᵢ = Axᵢ for each square block xᵢ of each channel (Gan 2007).

    The image is padded with zeros, below and to the right, to whole blocks. y is
    (B, C, blocks down, blocks across, m).

    Args:
        matrix: A, real, (m, side²).
        shape: (C, H, W). The padding hides it from y, so without this `solve` must be told it.
    """

    matrix: Tensor
    shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "matrix", Matrix(self.matrix).matrix)
        if getattr(self.matrix, "layout", None) != torch.strided:
            raise InputError("a block's A must be dense")
        if not 0 < self.side**2 == self.matrix.shape[1]:
            raise InputError(f"A's {self.matrix.shape[1]} columns do not make a square block")

    @classmethod
    def gaussian(
        cls, share: float, side: int = 33, seed: int = 0, shape: tuple[int, ...] | None = None
    ) -> Blocks:
        """m = share · side² Gaussian rows, made orthonormal (Kulkarni et al. 2016)."""
        m = round(share * side**2)
        if not 0 < m <= side**2:
            raise InputError(f"share must be from 1/{side}² to 1, not {share}")
        draws = torch.randn(m, side**2, generator=stream("blocks", seed))
        return cls(torch.linalg.qr(draws.T.double()).Q.T.contiguous(), shape)

    @property
    def side(self) -> int:
        return math.isqrt(self.matrix.shape[1])

    def __call__(self, x: Tensor) -> Tensor:
        side, (height, width) = self.side, x.shape[-2:]
        padded = pad(x, (0, -width % side, 0, -height % side))
        blocks = padded.unflatten(3, (-1, side)).unflatten(2, (-1, side)).transpose(3, 4)
        return blocks.flatten(4) @ self.matrix.T.to(x.dtype)

    def adjoint(self, y: Tensor, image_shape: Sequence[int]) -> Tensor:
        blocks = (y @ self.matrix.to(y.dtype)).unflatten(4, (self.side, self.side))
        padded = blocks.transpose(3, 4).flatten(4).flatten(2, 3)
        return padded[..., : image_shape[-2], : image_shape[-1]].contiguous()

    def image_shapes(self, measured: tuple[int, ...]) -> list[tuple[int, ...]]:
        return [tuple(self.shape)] if self.shape else []
