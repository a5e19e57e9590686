"""Fast matrix products, and the only place that uses PyTorch's undocumented parts.

Those are oneDNN's kernels in `torch.ops.mkldnn`, and `Tensor._version`. On AMD processors the
kernels are up to twice as fast as MKL's, and their weights can be laid out once. Wherever they are
missing, and on a GPU, PyTorch's own products run instead. `benchmarks/kernels.py` measures what
each saves.

Matrix libraries treat rows in groups, and round the leftover ones differently. A search can grow
that rounding into another local minimum, so batches are padded to whole groups.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.backends import mkldnn

# The groups in which MKL and oneDNN round alike.
ROW_GROUP, PAIR = 4, 2
# From this many entries, oneDNN repays its overhead.
LARGE_MATRIX = 2**20
# Between these, so does laying a matrix out. Larger ones would take too much memory.
LAID_OUT = range(2**17, 2**24)
# The batch size that a layout is made for. Others work too.
USUAL_ROWS = 64
UNFUSED = "none", (), ""
# Without it, only laid-out matrices beat PyTorch's own products.
AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"

_onednn = torch.ops.mkldnn


def has_bfloat16(device_type: str) -> bool:
    """Whether the hardware computes in bfloat16. Emulated, it is slower than float32."""
    if device_type == "cpu":
        native = torch.cpu.get_capabilities().get("avx512_bf16") and mkldnn.is_available()
        return bool(native and _onednn._is_mkldnn_bf16_supported())
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def version_of(weight: Tensor) -> tuple[int, int]:
    """A key for what is derived from a weight. Moving or overwriting the weight changes it."""
    return weight.data_ptr(), weight.is_inference() or weight._version


def padded(function: Callable[[Tensor], Tensor], rows: Tensor, group: int) -> Tensor:
    """`function(rows)`, with rows of zeros added for it up to a whole number of groups."""
    count = rows.shape[0]
    if count % group == 0:
        return function(rows)
    return function(torch.cat([rows, rows.new_zeros(-count % group, *rows.shape[1:])]))[:count]


def rows_times(rows: Tensor, matrix: Tensor) -> Tensor:
    """rows @ matrix, for a constant matrix. It has derivatives of every order in the rows."""
    large = AVX512 and len(rows) and matrix.numel() >= LARGE_MATRIX
    if large and _has_kernels(rows) and not torch.is_autocast_enabled("cpu"):
        return padded(lambda whole: _Product.apply(whole, matrix), rows, PAIR)
    return padded(lambda whole: whole @ matrix, rows, ROW_GROUP)


class AffineMap:
    """rows ↦ rows @ weight.T + bias, for many calls. It may have only a first derivative."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight, self.bias = weight, bias
        self.laid_out = _has_kernels(weight) and weight.numel() in LAID_OUT

    def __call__(self, rows: Tensor) -> Tensor:
        if self.laid_out:
            return padded(partial(_Linear.apply, self._forward, self._backward), rows, PAIR)
        product = rows_times(rows, self.weight.T)
        return product if self.bias is None else product + self.bias

    def transposed(self, rows: Tensor) -> Tensor:
        """rows @ weight."""
        if self.laid_out:
            derivative = partial(rows_times, matrix=self.weight.T)
            return padded(partial(_Linear.apply, self._backward, derivative), rows, PAIR)
        return rows_times(rows, self.weight)

    @cached_property
    def _forward(self) -> Callable[[Tensor], Tensor]:
        return _laid_out(self.weight, self.bias)

    @cached_property
    def _backward(self) -> Callable[[Tensor], Tensor]:
        return _laid_out(self.weight.T, None)


def _has_kernels(tensor: Tensor) -> bool:
    halved = tensor.dtype == torch.bfloat16 and has_bfloat16("cpu")
    supported = halved or tensor.dtype == torch.float32
    return tensor.is_cpu and supported and mkldnn.is_available() and bool(mkldnn.enabled)


def _laid_out(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    packed = _onednn._reorder_linear_weight(weight.contiguous(), USUAL_ROWS)
    return lambda rows: _onednn._linear_pointwise.default(rows, packed, bias, *UNFUSED)


class _Linear(torch.autograd.Function):
    """A kernel, with another as its first derivative."""

    @staticmethod
    def forward(context: Any, kernel: Callable, transposed: Callable, x: Tensor) -> Tensor:
        context.transposed = transposed
        return kernel(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.transposed(gradient)


class _Product(torch.autograd.Function):
    """rows @ matrix, with the matrix read where it lies, either way round."""

    @staticmethod
    def forward(rows: Tensor, matrix: Tensor) -> Tensor:
        return _onednn._linear_pointwise.default(rows, matrix.T, None, *UNFUSED)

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
