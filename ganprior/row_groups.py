"""Products of many rows with one matrix, quickly, and rounded alike in any batch.

Matrix libraries treat rows in groups, and round the leftover ones differently. A search can grow
that rounding into another local minimum, and a sweep into another λ. So batches are padded to whole
groups.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

ROW_GROUP = 4
# From this many entries, oneDNN repays its overhead. On AMD it is twice as fast as MKL.
LARGE_MATRIX = 2**19


def rows_times(rows: Tensor, matrix: Tensor) -> Tensor:
    """rows @ matrix, for a constant matrix."""
    if missing := -len(rows) % ROW_GROUP:
        return rows_times(pad(rows, (0, 0, 0, missing)), matrix)[: len(rows)]
    plain = rows.is_cpu and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    large = len(rows) and matrix.numel() >= LARGE_MATRIX
    if plain and large and torch.backends.mkldnn.is_available():
        return _ByOneDnn.apply(rows, matrix)
    return rows @ matrix


class _ByOneDnn(torch.autograd.Function):
    """It reads the matrix where it lies, either way round, and has derivatives of every order."""

    @staticmethod
    def forward(rows: Tensor, matrix: Tensor) -> Tensor:
        blocked = rows.contiguous().to_mkldnn()
        if not matrix.is_contiguous():
            return linear(blocked, matrix.T).to_dense()
        shape = len(rows), matrix.shape[1]
        return torch.ops.aten.mkldnn_linear_backward_input(shape, blocked, matrix).to_dense()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return rows_times(gradient, context.matrix.T), None

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        context.matrix = inputs[1]

    @staticmethod
    def jvp(context: Any, tangent: Tensor, _: None) -> Tensor:
        return rows_times(tangent, context.matrix)

    @staticmethod
    def vmap(_: Any, axes: tuple[int, None], rows: Tensor, matrix: Tensor) -> tuple[Tensor, int]:
        return rows.movedim(axes[0], 0) @ matrix, 0
