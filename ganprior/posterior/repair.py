"""Real damage, which our denoiser for any size has learned to undo."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from ganprior.operators import Downsample, Identity, Jpeg
from ganprior.posterior.model import Posterior, precision_of
from ganprior.priors import LocalDenoiser, Prior
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import mean_square, numbers_of

# The network has seen no larger factor. Bicubic enlargement does the rest.
LARGEST_FACTOR = 4
# An impulse is further from the estimate than three deviations of the noise around it, and this.
FAINTEST_IMPULSE, SURROUNDINGS = 0.05, 9
# Other noise leaves a tenth of this share of such values, which is not worth more passes.
FEWEST_IMPULSES, IMPULSE_ROUNDS = 0.002, 3


def is_repairable(problem: Problem, prior: Prior) -> Tensor:
    """For each row. Noise that passes black or white was never saved, so it counts as white."""
    rows = torch.full_like(problem.lam, isinstance(prior.denoiser, LocalDenoiser), dtype=torch.bool)
    match problem.operator:
        case Jpeg() | Downsample(filter="unknown"):
            return rows
        case Identity():
            return rows & (problem.y == problem.y.clamp(0, 1)).flatten(1).all(1)
    return rows & False


def repair(posterior: Posterior) -> tuple[Tensor, Tensor]:
    """E[x | y] for rows that are repairable, and the deviation of what it took for noise."""
    problem = posterior.problem
    x = _repaired(problem, posterior.sources[0].prior.part("denoiser")).clamp(0, 1)
    # JPEG's error is about twice what the network can remove of it.
    factor = 2 if isinstance(problem.operator, Jpeg) else 1
    return x.flatten(1), factor * mean_square(problem.residual(x)).sqrt()


def _repaired(problem: Problem, denoiser: LocalDenoiser) -> Tensor:
    def undo(damage: str, y: Tensor) -> Tensor:
        with precision_of(denoiser, y.device.type):
            parts = in_passes(lambda r: (denoiser.repair(y[r], damage),), y, y.shape[1:], pad=False)
        return parts[0]

    match problem.operator:
        case Jpeg():
            return undo("jpeg", problem.y)
        case Downsample(factor) if factor > 1:
            y = interpolate(problem.y, scale_factor=min(factor, LARGEST_FACTOR), mode="bicubic")
            return interpolate(undo("shrinking", y), problem.shape[1:], mode="bicubic")
    return _without_impulses(problem.y, partial(undo, "noise"))


def _without_impulses(y: Tensor, denoise: Callable[[Tensor], Tensor]) -> Tensor:
    """Salt and pepper is replaced by the estimate, and the rest is denoised again.

    One pass smooths the intact pixels too. This earns over 10 dB.
    """
    x, extreme = denoise(y), (y == 0) | (y == 1)
    for _ in range(IMPULSE_ROUNDS):
        error = (y - x.clamp(0, 1)).square()
        variance = _local_mean(error * ~extreme) / _local_mean(1.0 * ~extreme).clamp(min=0.01)
        impulses = extreme & (error > 3**2 * variance + FAINTEST_IMPULSE**2)
        rows = numbers_of(impulses.float().mean((1, 2, 3)) > FEWEST_IMPULSES)
        if not len(rows):
            break
        x[rows] = denoise(x.clamp(0, 1).where(impulses, y)[rows])
    return x


def _local_mean(values: Tensor) -> Tensor:
    return avg_pool2d(values.mean(1, keepdim=True), SURROUNDINGS, 1, SURROUNDINGS // 2)
