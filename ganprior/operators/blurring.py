"""Convolution with a kernel, known or not."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq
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


@dataclass(frozen=True, eq=False)
class BlindBlur(LinearParametric):
    """What `blind_blur` gives.

    Args:
        off_centre: Whether the true kernel may be. The image is then known only up to a shift.
    """

    off_centre: bool = False

    @property
    def size(self) -> int:
        return len(self.guess)

    def aligned(self, x: Tensor, reference: Tensor) -> Tensor:
        if not self.off_centre:
            return x
        pairs = zip(x.split(1), reference.split(1), strict=True)
        return torch.cat([_best_shift(*pair, self.size // 2) for pair in pairs])


def _best_shift(x: Tensor, reference: Tensor, reach: int) -> Tensor:
    """One image, moved to the nearest quarter of a pixel, by up to about `reach`."""
    padded = pad(x, [reach + 1] * 4, mode="replicate")
    size, spectrum = padded.shape[2:], rfft2(padded)
    down, across = fftfreq(size[0], device=x.device)[:, None], rfftfreq(size[1], device=x.device)

    def moved(shift: complex) -> Tensor:
        turn = torch.exp(-2j * torch.pi * (shift.real * down + shift.imag * across))
        return pad(irfft2(spectrum * turn, size), [-reach - 1] * 4).clamp(0, 1)

    best, step = 0j, max(1, reach // 4) * 1.0
    while step >= 0.25:
        near = [best + step * complex(a, b) for a in (0, -1, 1) for b in (0, -1, 1)]
        found = min(near, key=lambda shift: float((moved(shift) - reference).norm()))
        best, step = found, step / 2 if found == best or abs(found) > reach else step
    return moved(best)


def blind_blur(size: int = 7) -> BlindBlur:
    """The same, with a size × size kernel as α.

    The kernel is non-negative and sums to one. Its centre of mass is its middle, since a shifted
    kernel and a shifted image look alike.
    """
    _require_odd(size)
    offsets = (torch.arange(size) - size // 2).expand(size, size) / size
    invariants = torch.stack([torch.ones(size, size), offsets, offsets.T]).flatten(1)
    box = torch.full((size, size), size**-2.0)
    return BlindBlur(_convolve, box, invariants, True, partial(_shifted_copies, size=size))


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
