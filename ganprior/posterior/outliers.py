"""Values that stand far out from the noise around them.

Scattered ones are impulses. Others are lines, text or stars, which a denoiser must not remove.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from ganprior.runtime.rows import by_row

BLOCK = 16
# Noise stays within so many times the local median of its own size, and of the differences in y.
# That is four deviations, even if it is clipped, or smeared over two pixels.
REACH_IN_REMOVED, REACH_IN_DIFFERENCES = 7, 10
FAINTEST_IMPULSE = 0.05
# A share of all values. Fewer scattered ones that are neither black nor white may be stars.
MOST_STARS = 0.01
# Under salt and pepper, nearly all values this far from their neighbours' median are black or
# white. Under other noise, and among stars and letters, many are not.
FAR, NEARLY_ALL, FEWEST_IMPULSES = 0.25, 0.8, 0.0005
# Each clears more of the clumps that dense salt and pepper forms.
ROUNDS = 3


def denoise_with_care(y: Tensor, denoise: Callable[[Tensor], Tensor]) -> Tensor:
    """`denoise(y)`, after any salt and pepper is out, and without changes too large for noise."""
    y = _without_salt_and_pepper(y)
    change = (x := denoise(y).clamp(0, 1)) - y
    size = change.abs()
    reach = torch.minimum(
        REACH_IN_REMOVED * _local_median(size),
        REACH_IN_DIFFERENCES * _local_median((y - y.roll((2, 2), (2, 3))).abs()),
    )
    outlying = size > reach + FAINTEST_IMPULSE
    impulses = outlying & (_neighbours(outlying) < 0.5)
    # Beyond the reach, the change fades out again (Hampel 1974).
    limited = y + change.sign() * size.minimum(2 * reach - size).relu()
    return x.where(by_row(_share(impulses) > MOST_STARS, x), limited)


def _without_salt_and_pepper(y: Tensor) -> Tensor:
    """Only black and white values get their neighbours' median (Hwang and Haddad 1995).

    A network smooths the intact values too, which costs 10 dB.
    """
    median, extreme = _median_of_nine(y), (y == 0) | (y == 1)
    far = (y - median).abs() > FAR
    share = _share(_if_scattered(far & extreme))
    salted = by_row(share > (NEARLY_ALL * _share(far)).clamp(min=FEWEST_IMPULSES), y)
    for _ in range(ROUNDS if salted.any() else 0):
        y = _median_of_nine(y).where(salted & ((y == 0) | (y == 1)), y)
    return y


def _median_of_nine(y: Tensor) -> Tensor:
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


def _if_scattered(marked: Tensor) -> Tensor:
    """By chance, a value has 8 times their share as neighbours. In a stroke it has two more."""
    share = _share(marked)
    return marked & by_row(
        _share(_neighbours(marked) * marked) < (0.5 + 12 * share) * share, marked
    )


def _neighbours(marked: Tensor) -> Tensor:
    return 9 * avg_pool2d(pad(marked.float(), (1, 1, 1, 1)), 3, 1) - marked.float()


def _share(values: Tensor) -> Tensor:
    return values.float().mean((1, 2, 3))
