"""A large image, worked on in overlapping tiles, so that memory is bounded and time is linear.

Cuts divide the image evenly. A tile reaches a `margin` beyond its cuts, and neighbours are
cross-faded over the inner half of that. What a tile computes at its very edge is never used.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise, product

import torch
from torch import Tensor

# A tile's rows and columns. `x[..., *window]` cuts it out.
Window = tuple[slice, slice]
# Called with the share of the whole work, up to 1, that has just been done.
Progress = Callable[[float], object]

# About as far as the photo prior's denoiser looks. At this side, margins add a seventh. Larger
# tiles are slower all the same, since their arrays are mapped afresh for every layer.
MARGIN, SIDE = 24, 640
# A U-Net with three halvings gives the same answer only under shifts by multiples of this.
MULTIPLE = 8


def in_tiles(
    compute: Callable[[Window], Tensor],
    size: Sequence[int],
    side: int = SIDE,
    margin: int = MARGIN,
    multiple: int = MULTIPLE,
    progress: Progress = lambda share: None,
) -> Tensor:
    """Join `compute(window)`, (..., h, w), over an image of `size`, (H, W).

    Args:
        compute: Its result has the window's size, or a whole factor times that.
        side: About the most pixels between two cuts.
        multiple: Every tile starts at a multiple of this.
    """
    tiles, whole = windows(size, side, margin, multiple), torch.empty(0)
    for window in tiles:
        tile = compute(window)
        progress(1 / len(tiles))
        if len(tiles) == 1:
            return tile
        factor = tile.shape[-1] // (window[1].stop - window[1].start)
        rows, columns = (slice(factor * span.start, factor * span.stop) for span in window)
        height, width = (factor * length for length in size)
        if window is tiles[0]:
            whole = tile.new_zeros(*tile.shape[:-2], height, width)
        fade = factor * _rounded_up(margin, multiple)
        down, across = _weights(rows, height, fade, tile), _weights(columns, width, fade, tile)
        whole[..., rows, columns] += down[:, None] * across * tile
    return whole


def windows(
    size: Sequence[int], side: int = SIDE, margin: int = MARGIN, multiple: int = MULTIPLE
) -> list[Window]:
    """The tiles of `in_tiles`, row by row."""
    margin = _rounded_up(margin, multiple)
    rows, columns = (_spans(length, max(side, 4 * margin), margin, multiple) for length in size)
    return list(product(rows, columns))


def _spans(length: int, side: int, margin: int, multiple: int) -> list[slice]:
    count = max(1, -(-(length - 2 * margin) // side))
    cuts = [number * length // count // multiple * multiple for number in range(count)]
    return [
        slice(max(0, a - margin), min(length, b + margin)) for a, b in pairwise([*cuts, length])
    ]


def _weights(span: slice, length: int, margin: int, like: Tensor) -> Tensor:
    """Along one axis: ½ at each cut, so that neighbours sum to 1, and 1 at the image's border."""
    inward = torch.arange(span.stop - span.start, device=like.device) + 0.5
    rising = (inward / margin - 0.5).clamp(0, 1).to(like.dtype)
    return rising ** int(span.start > 0) * rising.flip(0) ** int(span.stop < length)


def _rounded_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
