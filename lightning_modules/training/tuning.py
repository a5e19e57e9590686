"""Tuning: how hard to search a prior's generator, and how far to trust `auto`'s spread."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ganprior import Prior, simulate, solve
from ganprior.tuning import Tuning, searches_for
from lightning_modules.evaluation.metrics import DEVIATIONS_IN_90, psnr

# The last stands for "many".
RESTARTS = 1, 2, 4, 8, 16
# More effort must gain this many dB.
MARGIN = 0.2
HOPS = 24
# Every value of an image is a sample, so few images will do.
CALIBRATION_VALUES, CROP = 40_000, 48


def measure_tuning(prior: Prior, images: Tensor) -> Tuning:
    """The prior's tuning, with all that its parts allow measured anew. `papers` stays as it is.

    Args:
        images: Validation images, (B, C, H, W) on [0, 1]. The work is done on the prior's device.
    """
    images, prior = images.to(prior.device), prior.with_parts(tuning=Tuning(prior.tuning.papers))
    if prior.generator is not None:
        restarts = _fewest_restarts(prior, images)
        prior.tuning = replace(
            prior.tuning, searches=searches_for(restarts), hops=HOPS if restarts > 1 else 0
        )
    if prior.denoiser is None and prior.gaussian is None:
        return prior.tuning
    if prior.image_shape is None:  # Small parts of several images tell more than one whole.
        images = images[..., :CROP, :CROP]
    few = images[: math.ceil(CALIBRATION_VALUES / images[0].numel())]
    return replace(prior.tuning, deviation_scale=_deviation_scale(prior, few))


def _fewest_restarts(prior: Prior, images: Tensor) -> int:
    """The fewest with which `map` is within `MARGIN` of many, at five measurements a latent."""
    y, operator = simulate("sensing", images, m=5 * prior.latent_dim)

    def score(restarts: int) -> float:
        x = solve(y, operator, prior, "map", search=searches_for(restarts)["fast"]).x
        return psnr(x, images).mean().item()

    *fewer, many = RESTARTS
    target = score(many) - MARGIN
    return next((restarts for restarts in fewer if score(restarts) >= target), many)


def _deviation_scale(prior: Prior, images: Tensor) -> float:
    """With it, 90% intervals hold 90% of the values (split conformal, Lei et al. 2018)."""
    ratios = []
    for problem in "denoise", "inpaint":
        y, operator = simulate(problem, images)
        solution = solve(y, operator, prior, samples=1)
        assert solution.deviation is not None
        uncertain = solution.deviation >= solution.deviation.mean()
        ratios.append(((solution.x - images).abs() / solution.deviation)[uncertain])
    ratio = torch.cat(ratios).nanquantile(0.9).item()
    return prior.tuning.deviation_scale * ratio / DEVIATIONS_IN_90
