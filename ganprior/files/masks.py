"""Masks as people paint them: white on black, or strokes on a transparent layer."""

from pathlib import Path

import numpy as np
from PIL import Image

from ganprior.errors import InputError
from ganprior.files.images import LOSSY_SUFFIXES, read_single_page

ADVICE = "paint what is missing white on black, or in any colour on a transparent layer"
# Shares of the strongest mark. JPEG rings below the first at soft edges, and the second at hard.
SOFT_RINGING, HARD_RINGING = 0.04, 0.4


def read_mask(path: Path) -> np.ndarray:
    """(H, W), True where a pixel is missing. A partly marked pixel is not a known one."""
    page = read_single_page(path)
    opacity = page.opacity[..., 0]
    levels = page.colours.max(2) * opacity
    if opacity.min() == 0 < opacity.max():
        painted = _above_background(opacity / opacity.max())
        # Holes erased from a filled layer mean the opposite of strokes on an empty one.
        if np.concatenate([*painted[[0, -1]], *painted.T[[0, -1]]]).mean() > 0.9:
            raise InputError(f"the mask {path} is a filled layer with holes: {ADVICE}")
        # Paint that fills its bounding box, with black beside a colour, is a picture in a margin.
        box, solid = Image.fromarray(painted), levels[opacity == opacity.max()]
        if np.array(box.crop(box.getbbox())).mean() < 0.75 or solid.min() >= solid.max() / 10:
            return painted
        levels = np.maximum(levels, solid.min())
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
        return _above_background(levels)
    is_soft = _share_between(levels, 0.4, 0.6) > (levels > 0.6).mean() / 50
    background = np.median(levels[levels < 0.1])
    return levels > background + (SOFT_RINGING if is_soft else HARD_RINGING)


def _above_background(levels: np.ndarray) -> np.ndarray:
    """Faint values beside a mark are a soft brush's rim, unless they also occur far from any."""
    from scipy.ndimage import distance_transform_cdt

    distance = distance_transform_cdt(levels <= SOFT_RINGING)
    return levels > levels[distance >= np.quantile(distance[distance > 0], 0.75)].max()


def _share_between(levels: np.ndarray, low: float, high: float) -> float:
    return float(((low < levels) & (levels < high)).mean())
