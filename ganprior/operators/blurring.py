"""Convolution with a kernel, known or not."""

from functools import partial

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2
from torch.nn.functional import conv2d, pad

from ganprior.errors import InputError, look_up
from ganprior.operators.operator import Function, as_rows
from ganprior.operators.parametric import LinearParametric

# With a larger kernel, the FFT is faster.
MOST_DIRECT_TAPS = 49


def blur(kernel: Tensor, border: str = "repeat") -> Function:
    """y = kernel ∗ x. The kernel is (h, w), or (B, h, w).

    Args:
        border: `repeat` takes the edge pixels to go on. `valid` assumes nothing, as befits a real
            photograph, so y is smaller than x by the kernel's size less one.
    """
    kernels = as_rows("a kernel", kernel, axes=2)
    _require_odd(*kernels.shape[1:])
    return Function(look_up("border", border, {"repeat": _convolve, "valid": _valid}), kernels)


class BlindBlur(LinearParametric):
    """What `blind_blur` gives."""

    @property
    def size(self) -> int:
        return len(self.guess)


def blind_blur(size: int = 7) -> BlindBlur:
    """The same, with a size × size kernel as α.

    The kernel is non-negative and sums to one. Its centre of mass is its middle, since a shifted
    kernel and a shifted image look alike.
    """
    _require_odd(size)
    offsets = (torch.arange(size) - size // 2).expand(size, size) / size
    invariants = torch.stack([torch.ones(size, size), offsets, offsets.T]).flatten(1)
    box = torch.full((size, size), size**-2.0)
    columns, sharp = partial(_shifted_copies, size=size), pad(torch.ones(1, 1), [size // 2] * 4)
    return BlindBlur(_convolve, box, invariants, True, columns, identity_parameters=sharp)


def _convolve(x: Tensor, kernels: Tensor) -> Tensor:
    return _valid(_padded(x, *kernels.shape[1:]), kernels)


def _valid(x: Tensor, kernels: Tensor) -> Tensor:
    (height, width), (down, across) = x.shape[2:], kernels.shape[1:]
    if down * across > MOST_DIRECT_TAPS:
        from scipy.fft import next_fast_len  # Here, since it is slow to import.

        size = next_fast_len(height, real=True), next_fast_len(width, real=True)
        wrapped = irfft2(rfft2(x, size) * rfft2(kernels[:, None], size), size)
        return wrapped[..., down - 1 : height, across - 1 : width].contiguous()
    # Rows as channels, laid out last, make one fast depthwise convolution.
    planes = x.flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)
    weights = kernels.flip(1, 2).repeat_interleave(x.shape[1], 0)[:, None]
    return conv2d(planes, weights, groups=len(weights)).contiguous()[0].unflatten(0, x.shape[:2])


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
