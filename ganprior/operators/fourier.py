"""Subsampled Fourier measurements, as in MRI."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fft import fft2, fftshift, ifftshift

from ganprior.operators.operator import Operator
from ganprior.operators.pixels import Mask

PLANE = -2, -1


@dataclass(frozen=True, eq=False)
class Fourier(Operator):
    """y = the `sampled` entries of the orthonormal 2-D transform, with frequency 0 in the middle.

    An image of two channels is one complex image: its real part, then its imaginary part.
    """

    sampled: Mask

    by_row = ("sampled",)

    def __call__(self, x: Tensor) -> Tensor:
        planes = torch.complex(x[:, :1], x[:, 1:]) if x.shape[1] == 2 else x
        return self.sampled(fftshift(fft2(ifftshift(planes, PLANE), norm="ortho"), PLANE))

    def observed(self, y: Tensor) -> Tensor:
        return self.sampled.known


def line_mask(height: int, width: int, share: float, draws: torch.Generator) -> Mask:
    """Whole columns: the central third of those that are kept, and the others at random."""
    count = max(1, round(share * width))
    central = (torch.arange(width) - width // 2).abs() <= count // 6
    order = (torch.rand(width, generator=draws) - central.float()).argsort()
    return Mask((order.argsort() < count).expand(height, width))


def radial_mask(height: int, width: int, share: float) -> Mask:
    """Evenly spaced spokes through the middle, as many as come nearest to the share."""
    down, across = torch.arange(height)[:, None] - height // 2, torch.arange(width) - width // 2

    def spokes(count: int) -> Tensor:
        angles = math.pi / count * torch.arange(count)[:, None, None]
        reach = angles.cos().abs().maximum(angles.sin().abs())
        return ((down * angles.cos() - across * angles.sin()).abs() <= reach / 2).any(0)

    masks = map(spokes, range(1, 2 * max(height, width)))
    return Mask(min(masks, key=lambda mask: abs(mask.float().mean().item() - share)))
