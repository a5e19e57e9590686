"""Products of many rows with one matrix, quickly, and rounded alike in any batch.

Matrix libraries treat rows in groups, and round the leftover ones differently. A search can grow
that rounding into another local minimum, and a sweep into another λ. So batches are padded to whole
groups.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ganprior import onednn

# For MKL, and for oneDNN.
ROW_GROUP, PAIR = 4, 2
# From this many entries, oneDNN repays its overhead.
LARGE_MATRIX = 2**20
# Between these, so does laying a matrix out. Larger ones would take too much memory.
LAID_OUT = range(2**17, 2**24)


def rows_times(rows: Tensor, matrix: Tensor) -> Tensor:
    """rows @ matrix, for a constant matrix."""
    large = len(rows) and matrix.numel() >= LARGE_MATRIX
    if large and onednn.serves(rows) and not torch.is_autocast_enabled("cpu"):
        return padded(lambda whole: _ByOneDnn.apply(whole, matrix), rows, PAIR)
    return padded(lambda whole: whole @ matrix, rows, ROW_GROUP)


class AffineMap:
    """rows ↦ rows @ weight.T + bias, for many calls. It may have only a first derivative."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, lay_out: bool = True) -> None:
        self.weight, self.bias = weight, bias
        lay_out = lay_out and onednn.serves(weight) and weight.numel() in LAID_OUT
        self.kernel = onednn.Affine(weight, bias) if lay_out else None

    def __call__(self, rows: Tensor) -> Tensor:
        if self.kernel:
            return padded(partial(onednn.Through.apply, self.kernel), rows, PAIR)
        product = rows_times(rows, self.weight.T)
        return product if self.bias is None else product + self.bias

    def transposed(self, rows: Tensor) -> Tensor:
        """rows @ weight."""
        if self.kernel:
            return padded(self.kernel.backward, rows, PAIR)
        return rows_times(rows, self.weight)


def padded(function: Callable[[Tensor], Tensor], rows: Tensor, group: int) -> Tensor:
    """`function(rows)`, with rows of zeros added for it up to a whole number of groups."""
    count = rows.shape[0]
    if count % group == 0:
        return function(rows)
    return function(torch.cat([rows, rows.new_zeros(-count % group, *rows.shape[1:])]))[:count]


def stamp(weight: Tensor) -> tuple[int, int]:
    """A key for what is laid out from a weight. Moving or overwriting the weight changes it."""
    return weight.data_ptr(), weight.is_inference() or weight._version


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
