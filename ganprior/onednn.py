"""oneDNN's kernels, called directly. PyTorch would use MKL, or lay out weights at every call.

On AMD they are up to twice as fast as MKL's. They round a row alike in any batch with an even size.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends import mkldnn
from torch.nn.functional import pixel_shuffle

from ganprior.precision import has_bfloat16

USUAL_ROWS = 64
# A transposed convolution to fewer channels than this leaves most of each vector idle.
NARROW = 4
ZEROS, ONES, TWOS = (0, 0), (1, 1), (2, 2)
UNFUSED = "none", (), ""

_ops = torch.ops.mkldnn


def serves(tensor: Tensor) -> bool:
    halved = tensor.dtype == torch.bfloat16 and has_bfloat16("cpu")
    supported = halved or tensor.dtype == torch.float32
    return tensor.is_cpu and supported and mkldnn.is_available() and bool(mkldnn.enabled)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows @ weight.T + bias. The weight is read where it lies, either way round."""
    return _ops._linear_pointwise.default(rows, weight, bias, *UNFUSED)


class Affine:
    """rows ↦ rows @ weight.T + bias, with the weight laid out for each direction."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.plain, self.weight, self.bias = weight, _laid_out(weight), bias

    @cached_property
    def transposed(self) -> Tensor:
        return _laid_out(self.plain.T)

    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)

    def backward(self, gradient: Tensor) -> Tensor:
        return linear(gradient, self.transposed)


class Doubling:
    """The generators' transposed convolution: 4 × 4, with a stride of 2 and a padding of 1."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.narrow = weight.shape[1] < NARROW
        self.transposed = _ops._reorder_convolution_weight(weight, ONES, TWOS)
        if self.narrow:  # Each of the output's four phases is a 2 × 2 convolution.
            taps = weight.unflatten(3, TWOS).unflatten(2, TWOS).flip(2, 4)
            phases = taps.permute(1, 3, 5, 0, 2, 4).flatten(0, 2)
            self.weight = _ops._reorder_convolution_weight(phases, ONES, ONES)
        else:
            self.weight = _ops._reorder_convolution_transpose_weight(
                weight, ONES, ZEROS, TWOS, ONES, 1
            )
        self.bias = bias.repeat_interleave(4) if self.narrow else bias

    @staticmethod
    def matches(layer: nn.ConvTranspose2d) -> bool:
        geometry = layer.kernel_size, layer.stride, layer.padding, layer.output_padding
        return (*geometry, layer.dilation, layer.groups) == ((4, 4), TWOS, ONES, ZEROS, ONES, 1)

    def forward(self, x: Tensor) -> Tensor:
        operands = _channels_last(x), self.weight, self.bias
        if self.narrow:
            phases = _ops._convolution_pointwise(*operands, ONES, ONES, ONES, 1, *UNFUSED)
            return pixel_shuffle(phases.contiguous(), 2)[..., 1:-1, 1:-1].contiguous()
        geometry = ONES, ZEROS, TWOS, ONES, 1
        return _ops._convolution_transpose_pointwise(*operands, *geometry, *UNFUSED)

    def backward(self, gradient: Tensor) -> Tensor:
        operands = _channels_last(gradient), self.transposed, None
        return _ops._convolution_pointwise(*operands, ONES, TWOS, ONES, 1, *UNFUSED)


class Through(torch.autograd.Function):
    """Applies one of the kernels above, with a first derivative."""

    @staticmethod
    def forward(context: Any, kernel: Affine | Doubling, x: Tensor) -> Tensor:
        context.kernel = kernel
        return kernel.forward(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.kernel.backward(gradient)


def _laid_out(matrix: Tensor) -> Tensor:
    return _ops._reorder_linear_weight(matrix.contiguous(), USUAL_ROWS)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)
