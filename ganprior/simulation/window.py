"""The part of a deep file's range that a prior for any size gets to see.

Such a file's range is only a guess. A picture that fills little of it is too faint for a denoiser,
and one that fills all of it has no room for the peaks that deblurring brings back.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ganprior.files.scale import Scale
from ganprior.runtime.rows import EPSILON
from ganprior.simulation.damages import Damage, Denoise
from ganprior.solution import Solution

type Undo = Callable[[Tensor], Solution]

# A picture that spans less of the range is stretched over the middle half of it. In bytes it would
# have 32 levels, about the fewest that the denoiser has seen.
NARROW = 1 / 8
# Under `Denoise`, this share of the values at each end may lie outside, as hot pixels and stars do.
# About so many values show where the others lie.
STRAYS, SAMPLE = 0.01, 2**18
# In deviations of the noise: the most that a stray value is changed.
REACH = 3
# The first room for peaks, against the brightest value. It spares most pictures a second try.
HEADROOM, MOST_TRIES = 1.5, 5


def in_own_window(y: Tensor, damage: Damage, undo: Undo, is_bounded: bool) -> Solution:
    """`undo(y)` for one image, at a contrast that suits it. x may pass [0, 1].

    Args:
        is_bounded: Whether black and white are true, so that x may not pass them.
    """
    known = y if damage.missing is None else y[..., ~torch.from_numpy(damage.missing)]
    darkest, brightest = map(float, known.aminmax())
    low, high = _window(darkest, brightest)
    if isinstance(damage, Denoise):
        solution = _denoised(y, undo, Scale(low, high))
    elif is_bounded or not damage.restores_peaks:
        solution = _within(y, undo, Scale(low, high))
    else:
        high = max(high, low + HEADROOM * (brightest - low))
        for _ in range(MOST_TRIES):
            solution = _within(y, undo, Scale(low, high))
            if solution.x.max() < high - 1e-3 * (high - low):
                break
            high += high - low
    return replace(solution, x=solution.x.clamp_(0, 1)) if is_bounded else solution


def _denoised(y: Tensor, undo: Undo, whole: Scale) -> Solution:
    """Most of y in a window of its own, and the strays in the one that holds all of y."""
    sample = y.flatten()[:: 2 * (y.numel() // (2 * SAMPLE)) + 1]
    bulk = _window(*sample.quantile(y.new_tensor([STRAYS, 1 - STRAYS])).tolist())
    if bulk == (0, 1):
        return _within(y, undo, whole)
    solution, is_stray = _within(y, undo, bulk), (y < bulk.low) | (y > bulk.high)
    if not is_stray.any():
        return solution
    reach = 0 if solution.noise is None else REACH * float(solution.noise)
    strays = _within(y, undo, whole).x.clamp(y - reach, y + reach)
    return replace(solution, x=strays.where(is_stray, solution.x))


def _window(low: float, high: float) -> Scale:
    margin = max((high - low) / 2, EPSILON)
    return Scale(low - margin, high + margin) if high - low < NARROW else Scale(0, 1)


def _within(y: Tensor, undo: Undo, window: Scale) -> Solution:
    if window == (0, 1):
        return undo(y)
    span = window.high - window.low
    solution = undo((y - window.low).div_(span).clamp_(0, 1))
    spreads = {name: getattr(solution, name) for name in ("residual", "noise", "deviation")}
    scaled = {name: span * value for name, value in spreads.items() if value is not None}
    return replace(solution, x=solution.x.mul_(span).add_(window.low), **scaled)
