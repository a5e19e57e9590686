"""Real damage, which our denoiser for any size has learned to undo."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ganprior.operators import Downsample, Identity, Jpeg
from ganprior.posterior.impulses import denoise_with_care
from ganprior.posterior.model import Posterior, precision_of
from ganprior.priors import LocalDenoiser
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import mean_square

# The network has seen no larger factor. Bicubic enlargement does the rest.
LARGEST_FACTOR = 4
# Nor has it seen images of under 30 levels, whose rounding adds this much noise.
COARSE_ROUNDING = 0.01
# In a smaller image it sees too little noise, which costs 1 to 4 dB at 28 pixels.
SMALLEST_SIDE = 40


def is_repairable(posterior: Posterior) -> Tensor:
    """For each row. Noise that passes black or white was never saved, so it counts as white."""
    problem, denoiser = posterior.problem, posterior.sources[0].prior.denoiser
    rows = torch.full_like(problem.lam, isinstance(denoiser, LocalDenoiser), dtype=torch.bool)
    if posterior.noise_limits is not None:  # Noise of a known level is white too.
        rows &= posterior.noise_limits[:, 1].isinf()
    match problem.operator:
        case Jpeg() | Downsample(filter="unknown"):
            return rows
        case Identity() if min(problem.shape[-2:]) >= SMALLEST_SIDE:
            if posterior.noise_limits is not None:
                rows &= posterior.noise_limits[:, 0] < COARSE_ROUNDING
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
        case Jpeg() as jpeg:
            return jpeg.within_tables(undo("jpeg", problem.y).clamp(0, 1), problem.y)
        case Downsample(factor) if factor > 1:
            y = interpolate(problem.y, scale_factor=min(factor, LARGEST_FACTOR), mode="bicubic")
            return interpolate(undo("shrinking", y), problem.shape[1:], mode="bicubic")
    return denoise_with_care(problem.y, partial(undo, "noise"))
