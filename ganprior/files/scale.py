"""From a file's own units to the [0, 1] that priors work on, and back."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

# Floats whose bright end, without the noise, lies above this are in other units than [0, 1].
HIGHEST_NEAR_ONE = 1.75
# So are floats with any value above this, such as a few stars on black. Noise does not reach it.
HIGHEST_PEAK = 4
# Floats that all lie below this are in other units too: as an image, they would be black.
LOWEST_PEAK = 0.01


class Scale(NamedTuple):
    """The values that stand for black and for white."""

    low: float
    high: float

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        """float32, not clipped."""
        floats = values.astype(np.promote_types(values.dtype, np.float32))
        return ((floats - self.low) / (self.high - self.low or 1)).astype(np.float32, copy=False)

    def from_unit(self, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
        values = self.low + (self.high - self.low) * x.astype(np.promote_types(dtype, np.float32))
        if dtype.kind == "f":
            return values.astype(dtype)
        limits = np.iinfo(dtype)
        # The largest 64-bit integers round up as floats, and would then wrap around.
        highest = limits.max if limits.bits < 64 else np.nextafter(limits.max, 0)
        return values.round().clip(limits.min, highest).astype(dtype)


class Extent(NamedTuple):
    """What a scale is chosen from. Every field is a number, so a row of an array can hold it.

    Attributes:
        low, high: The extremes.
        dark, bright: Of floats, the 1st and 99th percentiles, drawn in by what noise adds to them.
    """

    is_float: bool
    is_unsigned: bool
    low: float
    high: float
    dark: float = 0
    bright: float = 0

    @classmethod
    def of(cls, values: np.ndarray) -> Extent:
        """`values` is (..., C), in which most pixels follow a neighbour."""
        low, high = float(values.min()), float(values.max())
        if values.dtype.kind != "f" or not np.isfinite([low, high]).all():
            return cls(False, values.dtype.kind == "u", low, high)
        pixels = values.reshape(-1, values.shape[-1])
        steps = np.diff(pixels, axis=0, prepend=pixels[:1])
        # With noise σ, the median step is 0.95σ, and these percentiles move out by at most 2.3σ.
        allowance = 3.1 * float(np.median(np.abs(steps)))
        dark, bright = np.percentile(pixels, [1, 99]).tolist()
        return cls(True, False, low, high, dark + allowance, bright - allowance)


def extents_of(pages: Iterable[np.ndarray]) -> list[Extent]:
    """Of the pages that have a say in the scale: 8-bit ones have none."""
    return [Extent.of(values) for values in pages if values.dtype != np.uint8]


def choose_scale(dtype: np.dtype, extents: Sequence[Extent]) -> Scale:
    """For values of `dtype`, in a file or a dataset with these extents.

    Bytes, and floats near [0, 1], are never rescaled. All other values share one scale.
    """
    if dtype == np.uint8:
        return Scale(0, 255)
    if (floats := [each for each in extents if each.is_float]) and _near_unit_range(floats):
        if dtype.kind == "f":
            return Scale(0, 1)
        extents = [each for each in extents if not each.is_float]
    high = max(each.high for each in extents)
    if all(each.is_unsigned for each in extents):
        return Scale(0, 2 ** int(high).bit_length() - 1)
    return Scale(min(each.low for each in extents), high)


def _near_unit_range(extents: Sequence[Extent]) -> bool:
    bright = max(0, *(each.bright for each in extents))
    return (
        LOWEST_PEAK < max(each.high for each in extents) <= HIGHEST_PEAK
        and bright <= HIGHEST_NEAR_ONE
        # Ringing below black stays well short of the bright end. Values centred on zero do not.
        and min(each.dark for each in extents) >= -bright / 2
    )
