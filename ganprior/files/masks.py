"""Masks as people paint them: white on black, or strokes on a transparent layer."""

from pathlib import Path

import numpy as np

from ganprior.errors import InputError
from ganprior.files.images import LOSSY_SUFFIXES, read_single_page

ADVICE = "paint what is missing white on black, or in any colour on a transparent layer"
# Shares of the strongest mark. JPEG rings below the first at soft edges, and the second at hard.
SOFT_RINGING, HARD_RINGING = 0.04, 0.4


def read_mask(path: Path) -> np.ndarray:
    """(H, W), True where a pixel is missing. A partly marked pixel is not a known one."""
    page = read_single_page(path)
    opacity = page.opacity[..., 0]
    if opacity.min() == 0 < opacity.max():
        missing = opacity > 0
        # Holes erased from a filled layer mean the opposite of strokes on an empty one.
        if np.concatenate([*missing[[0, -1]], *missing.T[[0, -1]]]).mean() > 0.9:
            raise InputError(f"the mask {path} is a filled layer with holes: {ADVICE}")
        return missing
    levels = page.colours.max(2) * opacity
    if not np.isfinite(levels).all():
        raise InputError(f"the mask {path} holds NaN or infinite values: {ADVICE}")
    if levels.min() == levels.max():
        share = "everything" if levels.any() else "nothing"
        raise InputError(f"the mask {path} hides {share}: {ADVICE}")
    if _share_between(levels / np.abs(levels).max(), 0.1, 0.9) > 0.5:
        raise InputError(f"the mask {path} is grey: {ADVICE}")
    levels = (levels - levels.min()) / np.ptp(levels)
    has_clean_black = (levels == 0).mean() > _share_between(levels, 0, 0.1) / 4
    if has_clean_black and path.suffix.lower() not in LOSSY_SUFFIXES:
        return levels > 0
    is_soft = _share_between(levels, 0.4, 0.6) > (levels > 0.6).mean() / 50
    background = np.median(levels[levels < 0.1])
    return levels > background + (SOFT_RINGING if is_soft else HARD_RINGING)


def _share_between(levels: np.ndarray, low: float, high: float) -> float:
    return float(((low < levels) & (levels < high)).mean())
