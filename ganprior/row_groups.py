"""Products of many rows with one matrix, quickly, and rounded alike in any batch.

Matrix libraries treat rows in groups, and round the leftover ones differently. A search can grow
that rounding into another local minimum, and a sweep into another λ. So batches are padded to whole
groups.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ganprior import onednn

# For MKL, and for oneDNN.
ROW_GROUP, PAIR = 4, 2
# From this many entries, oneDNN repays its overhead.
LARGE_MATRIX = 2**19
# Between these, so does laying a matrix out. Larger ones would take too much memory.
LAID_OUT = range(2**17, 2**24)


def rows_times(rows: Tensor, matrix: Tensor) -> Tensor:
    """rows @ matrix, for a constant matrix."""
    large = len(rows) and matrix.numel() >= LARGE_MATRIX
    by_onednn = large and onednn.serves(rows) and not torch.is_autocast_enabled("cpu")
    if missing := -len(rows) % (PAIR if by_onednn else ROW_GROUP):
        return rows_times(pad(rows, (0, 0, 0, missing)), matrix)[: len(rows)]
    return _ByOneDnn.apply(rows, matrix) if by_onednn else rows @ matrix


class AffineMap:
    """rows ↦ rows @ weight.T + bias, for many calls. It may have only a first derivative."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight, self.bias = weight, bias
        lay_out = onednn.serves(weight) and weight.numel() in LAID_OUT
        self.kernel = onednn.Affine(weight, bias) if lay_out else None

    def __call__(self, rows: Tensor) -> Tensor:
        if self.kernel:
            return onednn.Through.apply(self.kernel, rows)
        product = rows_times(rows, self.weight.T)
        return product if self.bias is None else product + self.bias

    def transposed(self, rows: Tensor) -> Tensor:
        """rows @ weight."""
        return self.kernel.backward(rows) if self.kernel else rows_times(rows, self.weight)


class _ByOneDnn(torch.autograd.Function):
    """It has derivatives of every order."""

    @staticmethod
    def forward(rows: Tensor, matrix: Tensor) -> Tensor:
        return onednn.linear(rows, matrix.T)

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
