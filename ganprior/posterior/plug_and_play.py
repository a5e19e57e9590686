"""Plug-and-play ADMM (Venkatakrishnan, Bouman and Wohlberg 2013), for a denoiser of any size.

Annealed chains add strong noise, which only a denoiser that knows the whole image can undo. This
adds none, so it suits any denoiser. Its constants were chosen on validation photographs.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from ganprior.operators import Identity
from ganprior.posterior.model import Linearisation, Posterior
from ganprior.posterior.noise_level import (
    noise_beside_texture,
    noise_in_flat_blocks,
    noise_in_residual,
)
from ganprior.posterior.saved_noise import noise_in
from ganprior.posterior.vamp import LOWEST_SIGMA
from ganprior.runtime.rows import in_groups, mean_square, numbers_of, where_rows

# Under noise of 5/255, a photograph's texture raises the estimate by at most 2.3 times.
MOST_TEXTURE = 2.5
# A blur leaves at least this many measurements for each unknown, and shrinking far fewer.
NEARLY_COMPLETE = 0.4
# Of T(1), against the gain: far below any noise that matters.
ROUGHEST = 0.003
# A deblurred image's error is about the noise plus this.
BLUR_ERROR = 0.01
# Of conjugate gradients in each step. More earn about 0.1 dB when deblurring.
SOLVE_STEPS = 8
# In the Gaussian estimate, no frequency deviates by more than the first, and the noise is at least
# the second. That bounds the condition number, so that few steps will do.
BROADEST, FAINTEST_NOISE = 0.5, 0.03
# Against the operator's gain. Below it, float32's rounding would pass for a measurement.
LOWEST_RIDGE = 1e-4
# In units of σ. u piles up what the denoiser will not pass, such as fine detail in colour. Any more
# is unlike the noise that it knows, and the iteration diverges.
LARGEST_DUAL = 2.5
# A nonlinear T is trusted less far, since its slope may vanish, and has more steps to its start.
LOWEST_NONLINEAR_RIDGE, GAUSS_NEWTON_STEPS = 0.03, 6
# A pixel that was measured with less weight than this takes its start from its surroundings.
FAINT_WEIGHT = 0.01


@dataclass(frozen=True)
class Schedule:
    """σ falls geometrically from `first` to `last` times the expected error.

    Args:
        averaged: The estimates of so many last steps are averaged.
        memory: The dual variable forgets, which steadies a denoiser that is no proximal map.
        data_weight: A denoiser smooths more than the prior that it stands for, so y counts more.
        last_pull: A last data step, with this share of the error as σ, puts back what y shows.
    """

    steps: int
    first: float
    last: float
    averaged: int
    memory: float
    data_weight: float
    last_pull: float = 0


DEBLURRING = Schedule(8, first=5, last=1, averaged=2, memory=0.3, data_weight=4)
FILLING = Schedule(50, first=4, last=1.5, averaged=12, memory=0.95, data_weight=2, last_pull=0.1)
SMOOTHING = Schedule(8, first=4, last=2, averaged=2, memory=0.5, data_weight=1)
# That fits much of the noise, which one more pass at this σ leaves in the residual.
SMOOTHING_SIGMA = 0.1


class Estimate(NamedTuple):
    """On flat rows: the images, (B, n), and the noise's deviation s, (B, 1)."""

    x: Tensor
    noise: Tensor


def plug_and_play(posterior: Posterior, least_noise: float = 0) -> Estimate:
    y = posterior.problem.y
    if isinstance(posterior.problem.operator, Identity):
        noise = noise_beside_texture(y, MOST_TEXTURE).clamp(min=least_noise)
        denoise = partial(posterior.denoise, y.flatten(1), noise.clamp(min=LOWEST_SIGMA))
        return Estimate((denoise(turn=0) + denoise(turn=3)) / 2, noise)  # Upright and upside down.
    posterior, takes_means = _from_local_means(posterior)
    is_image = _gives_an_image(posterior)
    is_large = y[0].numel() >= NEARLY_COMPLETE * posterior.start.shape[1]
    is_blur = takes_means & is_image & is_large

    def deblur(rows: Tensor) -> Estimate:
        noise = noise_in_flat_blocks(y[rows]).clamp(min=least_noise)
        return Estimate(_admm(posterior.take(rows), noise, noise + BLUR_ERROR, DEBLURRING), noise)

    def fill(rows: Tensor, image: bool = False) -> Estimate:
        part = posterior.take(rows)
        if image:
            noise = noise_beside_texture(y[rows], MOST_TEXTURE if is_large else torch.inf)
        else:
            smooth = _from_gaussian_estimate(part, torch.zeros_like(part.start[:, :1]), SMOOTHING)
            smooth = part.denoise(smooth, torch.full_like(smooth[:, :1], SMOOTHING_SIGMA))
            noise = noise_in_residual(Linearisation(part, smooth))
        noise = noise.clamp(min=least_noise)
        return Estimate(_from_gaussian_estimate(part, noise, FILLING), noise)

    routes = (deblur, is_blur), (partial(fill, image=True), is_image & ~is_blur), (fill, ~is_image)
    return in_groups((route, numbers_of(rows)) for route, rows in routes)


def _gives_an_image(posterior: Posterior) -> Tensor:
    """For each row, whether y is whole, and smooth where x is. Flat parts then show the noise."""
    y, start = posterior.problem.y, posterior.start
    if y.ndim != 4 or y.is_complex():
        return torch.zeros_like(start[:, 0], dtype=torch.bool)
    jacobian = Linearisation(posterior, start)
    flat = jacobian.times(torch.ones_like(start)).view_as(y)
    return jacobian.is_whole & (noise_in(flat).flatten() <= ROUGHEST * jacobian.gain[:, 0].sqrt())


def _admm(posterior: Posterior, noise: Tensor, error: Tensor, schedule: Schedule) -> Tensor:
    """From the posterior's start x, and u = 0, it repeats

    v ← argmin ‖y − Tv‖²/s² + ‖v − (x − u)‖²/σ²,  u ← u + v − x,  x ← D(v + u, σ).

    u is kept as Tᵀw, so that conjugate gradients need find only the change in w. The denoiser
    sees u clipped to `LARGEST_DUAL`.
    """
    x, jacobian = posterior.start, Linearisation(posterior, posterior.start)
    dual, total = torch.zeros_like(jacobian.measured), torch.zeros_like(x)
    falling = schedule.steps - schedule.averaged
    lowest_ridge = (LOWEST_RIDGE if posterior.linear else LOWEST_NONLINEAR_RIDGE) * jacobian.gain

    def data_step(x: Tensor, ridge: Tensor, dual: Tensor | float) -> Tensor:
        nonlocal jacobian
        jacobian = jacobian if posterior.linear else Linearisation(posterior, x)
        unexplained = jacobian.residual(x) - ridge * dual
        return jacobian.solve(lambda v: v, ridge + lowest_ridge, unexplained, SOLVE_STEPS)

    for step in range(schedule.steps):
        height = (schedule.first / schedule.last) ** max(0, 1 - step / falling)
        sigma = (error * schedule.last * height).clamp(min=LOWEST_SIGMA)
        change = data_step(x, (noise / sigma).square() / schedule.data_weight, dual)
        dual = schedule.memory * (dual + change) * (step > 0)  # The first only mends the start.
        u = jacobian.transposed(dual).clamp(-LARGEST_DUAL * sigma, LARGEST_DUAL * sigma)
        x = posterior.denoise(x + jacobian.transposed(change) + u, sigma, turn=step)
        total += x * (step >= falling)
    x = total / schedule.averaged
    if schedule.last_pull:
        change = data_step(x, (noise / (schedule.last_pull * error)).square(), 0)
        x = x + jacobian.transposed(change)
    return x.clamp(0, 1)


def _from_gaussian_estimate(posterior: Posterior, noise: Tensor, schedule: Schedule) -> Tensor:
    """ADMM from μ + ΣJᵀ(JΣJᵀ + s²I)⁻¹r. The expected error is that on a draw from N(μ, Σ)."""
    jacobian, limit = Linearisation(posterior, posterior.start), torch.full_like(noise, BROADEST)
    variance = noise.square() + FAINTEST_NOISE**2 * jacobian.gain

    def covariance(v: Tensor) -> Tensor:
        return posterior.covariance_times(v, limit)

    def explain(jacobian: Linearisation, residual: Tensor) -> Tensor:
        weights = jacobian.solve(covariance, variance, residual, SOLVE_STEPS)
        return covariance(jacobian.transposed(weights))

    x = posterior.start + explain(jacobian, jacobian.residual())
    for _ in range(0 if posterior.linear else GAUSS_NEWTON_STEPS):
        jacobian = Linearisation(posterior, x := x.clamp(0, 1))
        x = x + explain(jacobian, jacobian.residual(x)) / 2
    draw = posterior.draw(posterior.noise(x, "draw"), limit)
    error = explain(jacobian, jacobian.times(draw) + noise * jacobian.probe("draw")) - draw
    return _admm(replace(posterior, start=x), noise, mean_square(error).sqrt(), schedule)


def _from_local_means(posterior: Posterior) -> tuple[Posterior, Tensor]:
    """Where T takes means of pixels, it starts from Tᵀy / TᵀT1 (Knutsson and Westin 1993).

    From flat grey, holes and the unseen rim of a blur would stay too grey. It gives those rows too.
    """
    start, shape = posterior.start, posterior.problem.shape
    if not posterior.linear or len(shape) != 3:
        return posterior, torch.zeros_like(start[:, 0], dtype=torch.bool)
    jacobian = Linearisation(posterior, start)
    gains = jacobian.times(torch.ones_like(start))
    takes_means = jacobian.mean(((gains - 1).abs() < 1e-3).float())[:, 0] > 0.5
    total, weight = (jacobian.transposed(v).view(-1, *shape) for v in (jacobian.residual(), gains))
    means = start + _weighted_mean(total, weight.relu()).flatten(1)
    return replace(posterior, start=where_rows(takes_means, means, start)), takes_means


def _weighted_mean(total: Tensor, weight: Tensor) -> Tensor:
    """total / weight, with gaps filled from the same at half the size (Gortler et al. 1996)."""
    coarse, half = torch.zeros_like(total), ((total.shape[2] + 1) // 2, (total.shape[3] + 1) // 2)
    if total[0, 0].numel() > 1:
        coarse = _weighted_mean(adaptive_avg_pool2d(total, half), adaptive_avg_pool2d(weight, half))
        coarse = interpolate(coarse, total.shape[2:], mode="bilinear")
    return (total + FAINT_WEIGHT * coarse) / (weight + FAINT_WEIGHT)
