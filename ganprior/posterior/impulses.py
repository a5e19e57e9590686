"""Values that stand far out from the noise around them.

Scattered ones are impulses. Others are lines, text or stars, which a denoiser must not remove.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from ganprior.runtime.rows import numbers_of, where_rows

BLOCK = 16
# Noise stays within so many times the local median of its own size, and of the differences in y.
# That is four deviations, even if it is clipped, or smeared over two pixels.
REACH_IN_REMOVED, REACH_IN_DIFFERENCES = 7, 10
FAINTEST_IMPULSE = 0.05
# A share of all values. Fewer scattered ones that are neither black nor white may be stars.
MOST_STARS = 0.01
# With a smaller share of black and white impulses, an image has no salt and pepper.
FEWEST_IMPULSES = 0.0001
# Each clears more of the clumps that dense salt and pepper forms.
ROUNDS = 3
# A block was greyed if x has this share of greys, and so many times y's share. Even noise with a
# deviation of 0.5 would leave y a third of them.
FEWEST_GREYS, GREY_RATIO = 0.02, 10


def denoise_with_care(y: Tensor, denoise: Callable[[Tensor], Tensor]) -> Tensor:
    """`denoise(y)`, without salt and pepper, and without changes that are too large for noise."""
    x = denoise(y).clamp(0, 1)
    if (is_pattern := _is_greyed_pattern(y, x)).any():
        return y.where(is_pattern, _with_care(y, y.where(is_pattern, x), denoise))
    return _with_care(y, x, denoise)


def _is_greyed_pattern(y: Tensor, x: Tensor) -> Tensor:
    """Where x has greys that y lacks. Noise would have spared some, so y is a code or a chart.

    Lone pixels of black or white are impulses instead.
    """
    grey_in_y, grey_in_x = (_local_share((each - 0.5).abs() < 0.25) for each in (y, x))
    is_greyed = grey_in_x > FEWEST_GREYS + GREY_RATIO * grey_in_y
    if not is_greyed.any():
        return is_greyed
    is_lone = (_neighbours(y > 0.5) < 0.5) & (y > 0.5) | (_neighbours(y < 0.5) < 0.5) & (y < 0.5)
    return is_greyed & (_local_share(is_lone) == 0)


def _with_care(y: Tensor, x: Tensor, denoise: Callable[[Tensor], Tensor]) -> Tensor:
    reach = _reach_of_noise(y, x)
    impulses = ((y == 0) | (y == 1)) & ((x - y).abs() > reach + FAINTEST_IMPULSE)
    if len(rows := numbers_of(_are_scattered(impulses) & (_share(impulses) > FEWEST_IMPULSES))):
        y = y.index_copy(0, rows, _without_salt_and_pepper(y[rows], x[rows]))
        x[rows] = denoise(y[rows]).clamp(0, 1)
        reach = _reach_of_noise(y, x)
    size = (x - y).abs()
    outlying = size > reach + FAINTEST_IMPULSE
    has_other_impulses = _share(outlying & (_neighbours(outlying) < 0.5)) > MOST_STARS
    # Beyond the reach, the change fades out again (Hampel 1974).
    limited = y + (x - y).sign() * size.minimum(2 * reach - size).relu()
    return where_rows(has_other_impulses, x, limited)


def _without_salt_and_pepper(y: Tensor, x: Tensor) -> Tensor:
    """Black and white values get their neighbours' median (Hwang and Haddad 1995).

    Those that the estimate x keeps stay. x itself is 10 dB worse, since it smooths intact values.
    """
    for _ in range(ROUNDS):
        median = median_of_nine(y)
        y = median.where(((y == 0) | (y == 1)) & ((x - y).abs() > (median - y).abs() / 3), y)
    return y


def _reach_of_noise(y: Tensor, x: Tensor) -> Tensor:
    """The most that noise can have changed each pixel, (B, 1, H, W)."""
    return torch.minimum(
        REACH_IN_REMOVED * _local_median((x - y).abs()),
        REACH_IN_DIFFERENCES * _local_median((y - y.roll((2, 2), (2, 3))).abs()),
    )


def median_of_nine(y: Tensor) -> Tensor:
    """Of each 3 × 3 neighbourhood, from its sorted columns. That is far quicker than a sort."""

    def in_order(values: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
        a, b, c = values.unfold(axis, 3, 1).unbind(-1)
        low, high = a.minimum(b), a.maximum(b)
        return low.minimum(c), c.clamp(low, high), high.maximum(c)

    lows, middles, highs = in_order(pad(y, (1, 1, 1, 1), mode="replicate"), 2)
    low, middle, high = in_order(lows, 3)[2], in_order(middles, 3)[1], in_order(highs, 3)[0]
    return middle.clamp(low.minimum(high), low.maximum(high))


def _local_median(values: Tensor) -> Tensor:
    height, width = values.shape[2:]
    padded = pad(values, (0, -width % BLOCK, 0, -height % BLOCK), value=torch.nan)
    blocks = padded.unfold(2, BLOCK, BLOCK).unfold(3, BLOCK, BLOCK).flatten(4)
    medians = blocks.nanmedian(4).values.amax(1, keepdim=True)
    return interpolate(medians, scale_factor=BLOCK, mode="bilinear")[..., :height, :width]


def _are_scattered(marked: Tensor) -> Tensor:
    """By chance, each has 8 times their share as neighbours. In a stroke it has two more."""
    share = _share(marked)
    return _share(_neighbours(marked) * marked) < (0.5 + 12 * share) * share


def _neighbours(marked: Tensor) -> Tensor:
    return 9 * avg_pool2d(pad(marked.float(), (1, 1, 1, 1)), 3, 1) - marked.float()


def _local_share(marked: Tensor) -> Tensor:
    """In each block, (B, 1, H, W)."""
    blocks = avg_pool2d(marked.float().mean(1, keepdim=True), BLOCK, ceil_mode=True)
    shares = interpolate(blocks, scale_factor=BLOCK)
    return shares[..., : marked.shape[2], : marked.shape[3]]


def _share(values: Tensor) -> Tensor:
    return values.float().mean((1, 2, 3))
