"""Convolution with a kernel, known or not."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from ganprior.errors import InputError
from ganprior.operators.operator import Function, as_rows
from ganprior.operators.parametric import LinearParametric


def blur(kernel: Tensor) -> Function:
    """y = kernel ∗ x, with the edge pixels repeated. The kernel is (h, w), or (B, h, w)."""
    kernels = as_rows("a kernel", kernel, axes=2)
    _require_odd(*kernels.shape[1:])
    return Function(_convolve, kernels)


def blind_blur(size: int = 7) -> LinearParametric:
    """The same, with a size × size kernel as α.

    The kernel is non-negative and sums to one. Its centre of mass is its middle, since a shifted
    kernel and a shifted image look alike.
    """
    _require_odd(size)
    offsets = (torch.arange(size) - size // 2).expand(size, size) / size
    invariants = torch.stack([torch.ones(size, size), offsets, offsets.T]).flatten(1)
    box = torch.full((size, size), size**-2.0)
    columns, sharp = partial(_shifted_copies, size=size), pad(torch.ones(1, 1), [size // 2] * 4)
    return LinearParametric(_convolve, box, invariants, True, columns, identity_parameters=sharp)


def _convolve(x: Tensor, kernels: Tensor) -> Tensor:
    # Rows as channels, laid out last, make one fast depthwise convolution.
    planes = _padded(x, *kernels.shape[1:]).flatten(0, 1)[None]
    weights = kernels.flip(1, 2).repeat_interleave(x.shape[1], 0)[:, None]
    planes = planes.contiguous(memory_format=torch.channels_last)
    return conv2d(planes, weights, groups=len(weights)).contiguous().view(x.shape)


def _shifted_copies(x: Tensor, size: int) -> Tensor:
    """In float64 already, since copying them is most of the work of fitting a kernel."""
    (height, width), padded = x.shape[2:], _padded(x.double(), size, size)
    across = torch.stack([padded[..., j : j + width] for j in reversed(range(size))], 1)
    both = torch.stack([across[..., i : i + height, :] for i in reversed(range(size))], 1)
    return both.view(len(x), size * size, -1)


def _padded(x: Tensor, height: int, width: int) -> Tensor:
    return pad(x, (width // 2, width // 2, height // 2, height // 2), mode="replicate")


def _require_odd(*sides: int) -> None:
    if any(side < 1 or side % 2 == 0 for side in sides):
        raise InputError(f"a kernel's sides must be odd, not {' × '.join(map(str, sides))}")
