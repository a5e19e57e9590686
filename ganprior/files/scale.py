"""From a file's own units to the [0, 1] that priors work on, and back."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# Noise carries floats past [0, 1]. Values that reach further than this are in other units.
HIGHEST_NEAR_ONE = 1.75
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
    """The number type of some values, as NumPy's character for it, and their extremes."""

    kind: str
    low: float
    high: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Extent":
        return cls(values.dtype.char, float(values.min()), float(values.max()))


def choose_scales(extents: Iterable[Extent]) -> dict[str, Scale]:
    """One scale for each number type among the pages of a file, or of a whole dataset."""
    joint: dict[str, tuple[float, float]] = {}
    for kind, low, high in extents:
        lowest, highest = joint.get(kind, (low, high))
        joint[kind] = min(low, lowest), max(high, highest)
    return {kind: _scale(np.dtype(kind), *extremes) for kind, extremes in joint.items()}


def _scale(dtype: np.dtype, low: float, high: float) -> Scale:
    if dtype == np.uint8:
        return Scale(0, 255)
    if dtype.kind == "u":
        return Scale(0, 2 ** int(high).bit_length() - 1)
    # Noise on black stays well short of the peak. Values centred on zero do not.
    if dtype.kind == "f" and LOWEST_PEAK < high <= HIGHEST_NEAR_ONE and -low < 2 / 3 * high:
        return Scale(0, 1)
    return Scale(low, high)
