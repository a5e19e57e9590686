"""One page or frame of an image file, with all that a result must carry over."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ganprior.errors import InputError

MOST_PIXELS = 120_000_000
NOTE_KEY = "ganprior"
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Units of resolution, as TIFF and EXIF number them.
NO_UNIT, INCH, CENTIMETRE = 1, 2, 3
# An ICC profile's header names the colour space that it describes.
PROFILE_SPACES = {1: b"GRAY", 3: b"RGB "}
# EXIF's orientations from 5 to 8 swap rows and columns. Then these axes are reversed.
TRANSPOSED = range(5, 9)
REVERSED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 5: (), 6: (1,), 7: (0, 1), 8: (0,)}


class Resolution(NamedTuple):
    """Pixels in one `unit` of length."""

    across: float
    down: float
    unit: int = INCH

    @property
    def is_valid(self) -> bool:
        known_unit = self.unit in (NO_UNIT, INCH, CENTIMETRE)
        return known_unit and 0 < self.across < 2**32 and 0 < self.down < 2**32

    def upright(self, orientation: int | None) -> Resolution:
        return Resolution(self.down, self.across, self.unit) if orientation in TRANSPOSED else self


class Compression(NamedTuple):
    """How a JPEG file rounded its blocks' DCT.

    Attributes:
        steps: The tables of Y, Cb and Cr, (3, 8, 8), or of Y alone, (1, 8, 8), out of 255.
        subsampling: By how much Cb and Cr were shrunk, down and across.
        reversed_axes: Those along which the blocks are counted from the far end.
    """

    steps: np.ndarray
    subsampling: tuple[int, int]
    reversed_axes: tuple[int, ...] = ()

    def upright(self, orientation: int) -> Compression:
        if orientation in TRANSPOSED:
            return Compression(self.steps.mT, self.subsampling[::-1], REVERSED_AXES[orientation])
        return Compression(self.steps, self.subsampling, REVERSED_AXES[orientation])


@dataclass(frozen=True, eq=False)
class Page:
    """An image in its file's own number type and units.

    Args:
        colours: (H, W, 1) for grey, or (H, W, 3) for RGB. Not multiplied by alpha.
        alpha: (H, W, 1), of the same type.
        profile: The file's ICC profile, which may be for another colour space.
        compression: Of a JPEG file in grey or YCbCr.
    """

    colours: np.ndarray
    alpha: np.ndarray | None = None
    profile: bytes | None = None
    resolution: Resolution | None = None
    compression: Compression | None = None

    @classmethod
    def of(cls, samples: np.ndarray, profile: bytes | None, resolution: Resolution | None) -> Self:
        """From (H, W) or (H, W, C) samples, of which a second or fourth is alpha."""
        samples = np.atleast_3d(samples)
        if resolution and not resolution.is_valid:
            resolution = None
        if samples.shape[2] in (2, 4):
            return cls(samples[..., :-1], samples[..., -1:], profile, resolution)
        return cls(samples, None, profile, resolution)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.colours.shape[0], self.colours.shape[1]

    @property
    def samples(self) -> np.ndarray:
        """Colours and then alpha, (H, W, C). Plain grey is (H, W), as image libraries want it."""
        if self.alpha is not None:
            return np.dstack([self.colours, self.alpha])
        return self.colours[..., 0] if self.colours.shape[2] == 1 else self.colours

    @property
    def opacity(self) -> np.ndarray:
        """(H, W, 1), on [0, 1]."""
        if self.alpha is None:
            return np.ones((*self.size, 1), np.float32)
        opaque = 1 if self.alpha.dtype.kind == "f" else np.iinfo(self.alpha.dtype).max
        return (self.alpha.astype(np.float32) / opaque).clip(0, 1)

    @property
    def is_grey(self) -> bool:
        """Also where it is stored as RGB."""
        return self.colours.shape[2] == 1 or bool((self.colours == self.colours[..., :1]).all())

    @property
    def fitting_profile(self) -> bytes | None:
        """The profile, if it describes these colours and not, say, the CMYK that they came from."""
        fits = self.profile and self.profile[16:20] == PROFILE_SPACES[self.colours.shape[2]]
        return self.profile if fits else None

    def upright(self, orientation: int | None) -> Self:
        """As it is meant to be shown, given its EXIF orientation."""
        if orientation is None or orientation not in range(2, 9):
            return self
        samples = self.samples.swapaxes(0, 1) if orientation in TRANSPOSED else self.samples
        samples = np.flip(samples, REVERSED_AXES[orientation]).copy()
        resolution = self.resolution and self.resolution.upright(orientation)
        compression = self.compression and self.compression.upright(orientation)
        return replace(self.of(samples, self.profile, resolution), compression=compression)

    def with_channels(self, channels: int) -> Self:
        """Grey repeated as RGB, or RGB of equal channels as grey."""
        return replace(self, colours=self.colours[..., :1].repeat(channels, 2))


def to_channels(values: np.ndarray, channels: int) -> np.ndarray:
    """Floats, (H, W, 1 or 3), as grey (1 channel) or RGB (3)."""
    if values.shape[2] == channels:
        return values
    if channels == 3:
        return values.repeat(3, 2)
    red = values[..., :1]
    return red + (values - red) @ LUMA[:, None]  # In this form, grey stays exactly as it is.


def require_image_channels(channels: int) -> None:
    if channels not in (1, 3):
        raise InputError(f"an image file cannot give the {channels} channels of a complex prior")


def require_within_limit(name: str, pixels: int, most: int = MOST_PIXELS) -> None:
    if pixels > most:
        raise InputError(f"{name} has over {most:,} pixels: {pixels:,}")
