"""Measurements that are plain wrong, under any operator: those far from an estimate's."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import pad

from ganprior.posterior.impulses import median_of_nine
from ganprior.posterior.noise_level import rounding_noise
from ganprior.posterior.saved_noise import MEDIAN_OF_NORMAL, unclipped
from ganprior.problem import Problem
from ganprior.runtime.rows import flat, where_rows
from ganprior.runtime.seeds import stream

# An outlier is so many deviations of the noise away, and further than this error in every pixel
# would put it.
FAR, PIXEL_ERROR = 3.5, 0.2
# Outliers matter if they hold this share of the residual's energy. On validation problems, they
# mostly hold over 0.6, and detail that the estimate has missed mostly under 0.3.
ENERGY_SHARE = 0.35
# And if their squares, in units of that error, add up to this. A stroke that the estimate has
# missed puts one or two measurements just beyond it.
LEAST_EXCESS = 9
# A share of the pixels. Fewer may be stars, or glints in a texture.
MOST_SPIKES = 0.005
# Noise may grow with the signal, so measurements are compared in groups of like value.
MOST_GROUPS, SMALLEST_GROUP = 12, 48
# Random errors that show how sensitive each measurement is: their deviation, and their grain.
PROBES, RIPPLE, PATCH = 8, 0.05, 4


def find_outliers(problem: Problem, x: Tensor) -> tuple[Tensor, Tensor]:
    """Which entries of y are far from T(x), shaped as y; and for each row, whether they matter."""
    x = _without_spikes(x) if x.ndim == 4 else x
    predicted = problem.operator.smooth(x)
    # Clipped noise leaves many residuals at zero, which would hide its level.
    is_saved = problem.gives_images and torch.equal(predicted, x)
    y = unclipped(problem.y) if is_saved else problem.y
    size = problem.operator.difference(y, predicted).abs().flatten(1)
    gains = _gains(problem, x)
    observed = (gains > 0) | (size > 0)
    mean_gain = gains.sum(1, keepdim=True) / observed.sum(1, keepdim=True)
    # If one measurement alone shows the brightness, as frequency 0 does, no other can refute it.
    brightness = _response(problem, x, torch.ones_like(x[0]))
    unchecked = (brightness.square() / brightness.sum(1, keepdim=True)).nan_to_num()
    limit = PIXEL_ERROR * (gains.maximum(mean_gain) + unchecked).sqrt()
    far = size > limit
    if far.any():
        level = predicted.abs() if predicted.is_complex() else predicted
        medians = _median_among_like(size.where(observed, torch.nan), level.flatten(1))
        far &= size > FAR * (medians / MEDIAN_OF_NORMAL).maximum(rounding_noise(problem)[:, None])
    significant = (size * far).square().sum(1) > ENERGY_SHARE * size.square().sum(1)
    significant &= (size / limit).where(far, 0).square().sum(1) > LEAST_EXCESS
    return far.view(problem.y.shape), significant


def _without_spikes(x: Tensor) -> Tensor:
    """An estimate that has taken the outliers in has many pixels unlike all their neighbours."""
    padded, (height, width) = pad(x, (1, 1, 1, 1), mode="replicate"), x.shape[2:]
    shifts = [(i, j) for i in range(3) for j in range(3) if (i, j) != (1, 1)]
    neighbours = [padded[..., i : i + height, j : j + width] for i, j in shifts]
    beyond = x - x.clamp(reduce(torch.minimum, neighbours), reduce(torch.maximum, neighbours))
    many = (beyond.abs() > PIXEL_ERROR).float().mean((1, 2, 3)) > MOST_SPIKES
    return where_rows(many, median_of_nine(x), x) if many.any() else x


def _gains(problem: Problem, x: Tensor) -> Tensor:
    """Each measurement's variance under an error of variance 1, half shared by neighbours."""
    draws, total = stream("gains"), torch.zeros(())
    count = PROBES if flat(problem.y).shape[1] < 2**16 else PROBES // 4
    for _ in range(count):
        fine, coarse = torch.randn(2, *x.shape[1:], generator=draws).to(x.device)
        down, across = (torch.arange(side, device=x.device) // PATCH for side in x.shape[-2:])
        total = total + _response(problem, x, (fine + coarse[..., down[:, None], across]) / 2**0.5)
    return total / count


def _response(problem: Problem, x: Tensor, error: Tensor) -> Tensor:
    """|J·error|² for each measurement, by a finite difference."""
    ends = (problem.operator.smooth((x + step * error).clamp(0, 1)) for step in (RIPPLE, -RIPPLE))
    return problem.operator.difference(*ends).abs().square().flatten(1) / (2 * RIPPLE) ** 2


def _median_among_like(size: Tensor, level: Tensor) -> Tensor:
    """The median of each entry's group, or of all entries if that is more. NaN is passed over."""
    count = size.shape[1]
    groups = max(1, min(MOST_GROUPS, count // SMALLEST_GROUP))
    order, length = level.argsort(dim=1, stable=True), -(-count // groups)
    grouped = pad(size.gather(1, order), (0, groups * length - count), value=torch.nan)
    medians = grouped.unflatten(1, (groups, length)).nanmedian(2).values
    medians = medians.fmax(size.nanmedian(1, keepdim=True).values)
    return size.scatter(1, order, medians.repeat_interleave(length, 1)[:, :count])
