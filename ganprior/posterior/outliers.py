"""Where a denoiser changes a value by far more than the noise around it, one of them is wrong.

Scattered such values are impulses. Others are lines, text or stars, which must be put back.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from ganprior.runtime.rows import by_row, numbers_of

BLOCK = 16
# Noise stays within so many times the local median of its own size, and of the differences in y.
# That is four deviations, even if it is clipped, or smeared over two pixels.
REACH_IN_REMOVED, REACH_IN_DIFFERENCES = 7, 10
FAINTEST_IMPULSE = 0.05
# Shares of all values. Fewer impulses are not worth more passes, and fewer scattered values that
# are neither black nor white may be stars.
FEWEST_IMPULSES, MOST_STARS = 0.002, 0.01
ROUNDS = 3


def denoise_with_care(y: Tensor, denoise: Callable[[Tensor], Tensor]) -> Tensor:
    """Impulses are replaced by the estimate, and the rest is denoised again.

    One pass smooths the intact values too, so this earns over 10 dB under salt and pepper.
    """
    x, mended = denoise(y).clamp(0, 1), y.clone()
    rows = torch.arange(len(y), device=y.device)
    for turn in range(ROUNDS + 1):
        reach = _reach_of_noise(y, x)
        impulses = _impulses(y, (y - x).abs() > reach + FAINTEST_IMPULSE)
        mended[rows] = x.where(impulses, y)[rows]
        rows = rows[numbers_of(_share(impulses)[rows] > FEWEST_IMPULSES)]
        if turn == ROUNDS or not len(rows):
            break
        x[rows] = denoise(mended[rows]).clamp(0, 1)
    # Beyond the reach, the change fades out again (Hampel 1974).
    change = x - mended
    return mended + change.sign() * change.abs().minimum(2 * reach - change.abs()).relu()


def _reach_of_noise(y: Tensor, x: Tensor) -> Tensor:
    """The most that noise can have changed each pixel, (B, 1, H, W)."""
    differences = y - y.roll((2, 2), (2, 3))
    return torch.minimum(
        REACH_IN_REMOVED * _local_median((y - x).abs()),
        REACH_IN_DIFFERENCES * _local_median(differences.abs()),
    )


def _local_median(values: Tensor) -> Tensor:
    height, width = values.shape[2:]
    padded = pad(values, (0, -width % BLOCK, 0, -height % BLOCK), value=torch.nan)
    blocks = padded.unfold(2, BLOCK, BLOCK).unfold(3, BLOCK, BLOCK).flatten(4)
    medians = blocks.nanmedian(4).values.amax(1, keepdim=True)
    return interpolate(medians, scale_factor=BLOCK, mode="bilinear")[..., :height, :width]


def _impulses(y: Tensor, outlying: Tensor) -> Tensor:
    extreme = (y == 0) | (y == 1)
    others = _if_scattered(outlying & ~extreme)
    return _if_scattered(outlying & extreme) | others & by_row(_share(others) > MOST_STARS, y)


def _if_scattered(marked: Tensor) -> Tensor:
    """By chance, a value has 8 times their share as neighbours. In a stroke it has two more."""
    share, padded = _share(marked), pad(marked.float(), (1, 1, 1, 1))
    neighbours = _share((9 * avg_pool2d(padded, 3, 1) - 1) * marked) / share
    return marked & by_row(neighbours < 0.5 + 12 * share, marked)


def _share(values: Tensor) -> Tensor:
    return values.float().mean((1, 2, 3))
