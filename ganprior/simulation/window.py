"""The part of a deep file's range that a prior for any size gets to see.

Such a file's range is only a guess. A picture that fills little of it is too faint for a denoiser,
and one that fills all of it has no room for the peaks that deblurring brings back.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ganprior.files.scale import Scale
from ganprior.simulation.damages import Damage, Denoise
from ganprior.solution import Solution

# A picture that spans less of the range is stretched over the middle half of it.
NARROW = 1 / 8
# Under `Denoise`, this share of the values at each end may lie outside, as hot pixels and stars do.
STRAYS = 0.01
# Such values stay as they were, unless the denoiser moves them this far, as it does an impulse.
REMOVED = 0.25
# The first room for peaks, against the brightest value. While a result fills it, it is doubled.
HEADROOM, MOST_TRIES = 1.5, 5


def in_own_window(
    y: Tensor, damage: Damage, undo: Callable[[Tensor], Solution], is_saturated: bool
) -> Solution:
    """`undo(y)` for one image, at a contrast that suits it. x may pass [0, 1].

    Args:
        is_saturated: Whether y reaches a true white, which no peak may pass.
    """
    low, high = _window(y, damage)
    may_grow = damage.restores_peaks and not is_saturated
    if may_grow:
        high = max(high, low + HEADROOM * (float(y.max()) - low))
    if (low, high) == (0, 1) and not may_grow:
        return undo(y)
    for _ in range(MOST_TRIES):
        seen = (y - low).div_(span := high - low)
        solution = undo(seen.clamp(0, 1))
        if not (may_grow and solution.x.max() > 0.999):
            break
        high += span
    x = solution.x
    if isinstance(damage, Denoise):
        edge = seen.clamp(0, 1)
        x = seen.where((seen != edge) & ((x - edge).abs() < REMOVED), x)
    spreads = {name: getattr(solution, name) for name in ("residual", "noise", "deviation")}
    scaled = {name: span * value for name, value in spreads.items() if value is not None}
    return replace(solution, x=x.mul_(span).add_(low), **scaled)


def _window(y: Tensor, damage: Damage) -> Scale:
    values = (y if damage.missing is None else y[..., ~torch.from_numpy(damage.missing)]).flatten()
    strays = int(STRAYS * len(values)) if isinstance(damage, Denoise) else 0
    low, high = (float(values.kthvalue(k).values) for k in (1 + strays, len(values) - strays))
    margin = (high - low) / 2
    return Scale(low - margin, high + margin) if 0 < high - low < NARROW else Scale(0, 1)
