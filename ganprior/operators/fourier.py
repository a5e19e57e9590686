"""Fourier measurements: some of the frequencies, as in MRI, or their magnitudes alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.fft import fft2, fftshift, ifftshift, irfft2, rfft2
from torch.nn.functional import pad

from ganprior.errors import InputError, require_positive
from ganprior.operators.operator import Operator, as_rows
from ganprior.operators.phase import smooth_phase
from ganprior.operators.pixels import Mask
from ganprior.runtime.rows import where_rows

PLANE = -2, -1


@dataclass(frozen=True, eq=False)
class Fourier(Operator):
    """y = the `sampled` entries of the orthonormal 2-D transform of x, or of each coil's view of x.

    An image of two channels is one complex image: its real part, then its imaginary part.

    Args:
        coils: Complex sensitivities, (K, H, W) or (B, K, H, W). y is then (B, K, H, W).
        centred_frequencies: Whether frequency 0 is in the middle of y and the mask, or first.
        centred_image: Whether position 0 is in the middle of the image, or its first pixel.
    """

    sampled: Mask
    coils: Tensor | None = None
    centred_frequencies: bool = True
    centred_image: bool = True

    by_row = "sampled", "coils"

    def __post_init__(self) -> None:
        if self.coils is not None:
            object.__setattr__(self, "coils", as_rows("coils", self.coils, 3, torch.complex64))

    def __call__(self, x: Tensor) -> Tensor:
        planes = torch.complex(x[:, :1], x[:, 1:]) if x.shape[1] == 2 else x
        if self.coils is not None:
            if planes.shape[1:] != (1, *self.coils.shape[2:]):
                raise InputError(
                    f"coils of shape {tuple(self.coils.shape[1:])} need grey or complex images "
                    f"of their size, not {tuple(x.shape[1:])}"
                )
            planes = planes * self.coils
        spectrum = fft2(ifftshift(planes, PLANE) if self.centred_image else planes, norm="ortho")
        return self.sampled(fftshift(spectrum, PLANE) if self.centred_frequencies else spectrum)

    def calibrated(self, y: Tensor, image_shape: Sequence[int]) -> Operator:
        """A grey image may have a smooth phase, which then counts as part of the coils."""
        if tuple(image_shape[:-2]) != (1,):
            return self
        coils = y.new_ones(1, *image_shape) if self.coils is None else self.coils
        phase = smooth_phase(self, y, coils.abs().square().sum(1))
        return replace(self, coils=coils * (1j * phase[:, None]).exp()) if phase.any() else self

    def image_shapes(self, measured: tuple[int, ...]) -> list[tuple[int, ...]]:
        if self.coils is None:
            return super().image_shapes(measured)
        return [(1, *self.coils.shape[2:])]

    def observed(self, y: Tensor) -> Tensor:
        return self.sampled.known


@dataclass(frozen=True, eq=False)
class FourierMagnitude(Operator):
    """y = |F x| for each channel, with x padded by zeros to `oversampling` times its sides.

    F is the orthonormal 2-D transform, with frequency 0 first, as `torch.fft.fft2` has it. y is the
    same if x is shifted within the padding, or turned by half a circle.
    """

    oversampling: int = 2

    many_minima = True

    def __post_init__(self) -> None:
        require_positive(int, oversampling=self.oversampling)

    def __call__(self, x: Tensor) -> Tensor:
        size = [self.oversampling * side for side in x.shape[2:]]
        half = rfft2(x.float(), size, norm="ortho").abs()  # x is real, so y is symmetric.
        rest = half[..., 1 : (size[1] + 1) // 2].flip(PLANE).roll(1, -2)
        return torch.cat([half, rest], -1)

    def image_shapes(self, measured: tuple[int, ...]) -> list[tuple[int, ...]]:
        sides = (side // self.oversampling for side in measured[1:])
        return [(measured[0], *sides)] if measured else []

    def aligned(self, x: Tensor, reference: Tensor) -> Tensor:
        (height, width), size = x.shape[2:], [self.oversampling * side for side in x.shape[2:]]
        forms = torch.stack([x, x.flip(PLANE)], 1)
        spectra = rfft2(reference[:, None], size) * rfft2(forms, size).conj()
        best = irfft2(spectra.sum(2), size).flatten(1).argmax(1)
        turned, down, across = torch.unravel_index(best, (2, *size))
        padded = pad(
            where_rows(turned == 1, forms[:, 1], x), (0, size[1] - width, 0, size[0] - height)
        )
        shifts = zip(padded, down.tolist(), across.tolist(), strict=True)
        return torch.stack([each.roll(shift, PLANE) for each, *shift in shifts])[
            ..., :height, :width
        ]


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


def coil_ring(height: int, width: int, count: int) -> Tensor:
    """Sensitivities of straight wires around the image, (K, H, W). Their squares sum to 1."""
    pixels = torch.linspace(-1, 1, width) + 1j * torch.linspace(-1, 1, height)[:, None]
    wires = 1.5 * torch.exp(2j * math.pi / count * torch.arange(count))
    fields = 1 / (pixels - wires[:, None, None])
    return fields / fields.abs().norm(dim=0)
