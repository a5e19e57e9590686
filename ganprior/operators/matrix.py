"""Measurements through a dense matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ganprior.errors import InputError, require_positive
from ganprior.operators.operator import Operator
from ganprior.row_groups import rows_times
from ganprior.runtime.rows import as_tensor
from ganprior.runtime.seeds import stream


@dataclass(frozen=True, eq=False)
class Matrix(Operator):
    """y = Ax.

    Args:
        matrix: A, real, (m, C·H·W).
    """

    matrix: Tensor

    def __post_init__(self) -> None:
        matrix = as_tensor(self.matrix).detach()
        if matrix.ndim != 2 or matrix.is_complex():
            raise InputError(
                f"A must be a real (m, C·H·W) matrix, not {matrix.dtype} {tuple(matrix.shape)}"
            )
        if not matrix.sum().isfinite():
            raise InputError("A holds NaN or infinite values")
        object.__setattr__(self, "matrix", matrix.float())

    @classmethod
    def gaussian(cls, m: int, n: int, seed: int = 0) -> "Matrix":
        """Independent N(0, 1/m) entries."""
        require_positive(m=m)
        return cls(torch.randn(m, n, generator=stream("matrix", seed)).div_(m**0.5))

    def __call__(self, x: Tensor) -> Tensor:
        columns = self.matrix.shape[1]
        if x.shape[1:].numel() != columns:
            raise InputError(
                f"A has {columns} columns, but an image of shape {tuple(x.shape[1:])} "
                f"has {x.shape[1:].numel()} values"
            )
        return rows_times(x.flatten(1), self.matrix.T.to(x.dtype))

    def adjoint(self, y: Tensor, image_shape: Sequence[int]) -> Tensor:
        return rows_times(y, self.matrix).view(-1, *image_shape)
