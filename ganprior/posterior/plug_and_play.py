"""Plug-and-play ADMM (Venkatakrishnan, Bouman and Wohlberg 2013), for a denoiser of any size.

Annealed chains add strong noise, which only a denoiser that knows the whole image can undo. This
adds none, so it suits any denoiser. Its constants were chosen on validation photographs.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from ganprior.operators import Identity, Mask
from ganprior.posterior.annealing import Annealing, run_chains
from ganprior.posterior.denoising import LOWEST_SIGMA, Restored
from ganprior.posterior.model import BROADEST, Covariance, Linearisation, Posterior
from ganprior.posterior.noise_level import (
    likeliest_noise,
    most_noise_between_gaps,
    noise_beside_texture,
    noise_in_flat_blocks,
)
from ganprior.posterior.saved_noise import noise_in
from ganprior.runtime.rows import (
    in_groups,
    mean_square,
    mostly_equal,
    numbers_of,
    unflat,
    where_rows,
)

# Under noise of 5/255, a photograph's texture raises the estimate by at most 2.3 times.
TEXTURE_FACTOR = 2.5
# A blur leaves at least this many measurements for each unknown, and shrinking far fewer.
NEARLY_COMPLETE = 0.4
# Means of pixels have a gain of at most 1, and its estimate scatters by less than this.
LARGEST_GAIN = 1.2
# Of T(1), against the gain: far below any noise that matters.
ROUGHEST = 0.003
# A noise level 15% too low costs up to 3 dB, and one 25% too high about 0.2. So the estimate from N
# measurements is raised by this share over √N, and at most by the second.
NOISE_DOUBT, MOST_DOUBT = 12, 0.2
# A deblurred image's error is about the noise plus this.
BLUR_ERROR = 0.01
# Of conjugate gradients in each step. More earn about 0.1 dB when deblurring.
DATA_STEPS = 8
# The Gaussian estimate assumes at least this noise, unless it has a preconditioner.
FAINTEST_NOISE = 0.03
# Of a photograph's lowest frequencies, which the estimate fits first.
SMOOTH_VARIANCE = 4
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
        forgetting: The share of the memory that noise as large as the error takes away.
    """

    steps: int
    first: float
    last: float
    averaged: int
    memory: float
    data_weight: float
    last_pull: float
    forgetting: float = 0


DEBLURRING = Schedule(8, first=5, last=1, averaged=2, memory=0.3, data_weight=4, last_pull=0.25)
FILLING = Schedule(
    50, first=4, last=1.5, averaged=12, memory=0.98, data_weight=2, last_pull=0.1, forgetting=0.2
)
# Noise above this many times the expected error comes back from ADMM's data step as blotches, which
# the denoiser keeps. Two chains hide it under white noise, and stay at a quarter of their first σ.
HEAVY_NOISE, FIRST_OF_CHAINS = 1.3, 10
THROUGH_NOISE = Annealing(8, root=3, keeps_noise=False, last=math.inf, averaged=16)


def plug_and_play(posterior: Posterior) -> Restored:
    y = posterior.problem.y
    if isinstance(posterior.problem.operator, Identity):
        noise = posterior.within_limits(noise_beside_texture(y, TEXTURE_FACTOR))
        denoise = partial(posterior.denoise, y.flatten(1), noise.clamp(min=LOWEST_SIGMA))
        return Restored((denoise(turn=0) + denoise(turn=3)) / 2, noise)  # Upright and upside down.
    jacobian = Linearisation(posterior, posterior.start)
    white = jacobian.times(torch.ones_like(posterior.start))
    is_large = y[0].numel() >= NEARLY_COMPLETE * posterior.start.shape[1]
    # Weights of both signs may also add up to 1, but magnify noise or count a pixel negatively.
    level, is_even = mostly_equal(white)
    takes_means = is_even & ((level - 1).abs() < 1e-3) & (jacobian.gain[:, 0] < LARGEST_GAIN)
    coverage = jacobian.transposed(white)
    takes_means &= coverage.amin(1) > -0.05 * coverage.mean(1)
    takes_means &= posterior.linear and len(posterior.sources) == 1
    is_image = torch.zeros_like(takes_means)
    if posterior.problem.gives_images:  # Flat parts of x must be flat in y, to show the noise.
        is_smooth = noise_in(white.view_as(y)).flatten() <= ROUGHEST * jacobian.gain[:, 0].sqrt()
        is_image = jacobian.is_whole & is_smooth
    is_blur = takes_means & is_image & is_large

    def estimate(rows: Tensor, image: bool, blur: bool = False) -> Restored:
        part = posterior.take(rows)
        own, visible = jacobian if len(rows) == len(y) else Linearisation(part, part.start), None
        if blur:
            visible = noise_in_flat_blocks(y[rows])
        elif image:
            visible = noise_beside_texture(y[rows], TEXTURE_FACTOR if is_large else torch.inf)
        noise = likeliest_noise(own, visible)
        if isinstance(mask := part.problem.operator, Mask):
            noise = part.within_limits(noise.minimum(most_noise_between_gaps(y[rows], mask.known)))
        if not part.linear:
            noise = noise.fmin(likeliest_noise(_near_the_answer(part), visible))
        if takes_means[rows].any():
            means = _local_means(own, white[rows])
            part = replace(part, start=where_rows(takes_means[rows], means, part.start))
        doubt = NOISE_DOUBT * own.observed.sum(1, keepdim=True).rsqrt()
        assumed = part.within_limits(noise * (1 + doubt.clamp(max=MOST_DOUBT)))
        if blur:
            return Restored(_admm(part, assumed, assumed + BLUR_ERROR, DEBLURRING), noise)
        return Restored(_from_gaussian_estimate(part, assumed), noise)

    routes = {(True, True): is_blur, (True, False): is_image & ~is_blur, (False, False): ~is_image}
    return in_groups(
        (partial(estimate, image=image, blur=blur), numbers_of(rows))
        for (image, blur), rows in routes.items()
    )


def _admm(posterior: Posterior, noise: Tensor, error: Tensor, schedule: Schedule) -> Tensor:
    """From the posterior's start x, and u = 0, it repeats

    v ← argmin ‖y − Tv‖²/s² + ‖v − (x − u)‖²/σ²,  u ← u + v − x,  x ← D(v + u, σ).

    u is kept as Tᵀw, so that conjugate gradients need find only the change in w. The denoiser
    sees u clipped to `LARGEST_DUAL`.
    """
    x, jacobian = posterior.start, Linearisation(posterior, posterior.start)
    dual, total = torch.zeros_like(jacobian.measured), torch.zeros_like(x)
    falling = schedule.steps - schedule.averaged
    lowest_ridge = LOWEST_RIDGE if posterior.linear else LOWEST_NONLINEAR_RIDGE

    # Noise would pile up in the dual variable, so there it forgets sooner.
    noisiness = (noise / (jacobian.gain.sqrt() * error)).clamp(max=1)
    memory = schedule.memory * (1 - schedule.forgetting * noisiness)

    def data_step(x: Tensor, ridge: Tensor, dual: Tensor | float) -> Tensor:
        unexplained = jacobian.residual(x) - ridge * dual
        ridge = ridge + jacobian.unless_preconditioned(lowest_ridge * jacobian.gains)
        return jacobian.solve(Covariance(), ridge, unexplained, DATA_STEPS)

    for step in range(schedule.steps):
        height = (schedule.first / schedule.last) ** max(0, 1 - step / falling)
        sigma = (error * schedule.last * height).clamp(min=LOWEST_SIGMA)
        if step and not posterior.linear:  # Where T steepens, w shrinks, so that u stays.
            earlier, jacobian = jacobian, Linearisation(posterior, x)
            dual = dual * (earlier.gains / jacobian.gains).sqrt()
        change = data_step(x, (noise / sigma).square() / schedule.data_weight, dual)
        dual = memory * (dual + change) * (step > 0)  # The first only mends the start.
        u = jacobian.transposed(dual).clamp(-LARGEST_DUAL * sigma, LARGEST_DUAL * sigma)
        x = posterior.denoise(x + jacobian.transposed(change) + u, sigma, turn=step)
        total += x * (step >= falling)
    x = total / schedule.averaged
    jacobian = jacobian if posterior.linear else Linearisation(posterior, x)
    change = data_step(x, (noise / (schedule.last_pull * error)).square(), 0)
    return (x + jacobian.transposed(change)).clamp(0, 1)


def _near_the_answer(posterior: Posterior) -> Linearisation:
    """A nonlinear T's tangent at a rough estimate, with the residual that it leaves at the start.

    At the start itself, T's curvature would pass for noise.
    """
    x, _ = _gaussian_estimate(posterior, torch.zeros_like(posterior.start[:, :1]))
    tangent, problem = Linearisation(posterior, x), posterior.problem
    y = problem.y - unflat(tangent.times(posterior.start - tangent.point), problem.y)
    return Linearisation(replace(posterior, problem=replace(problem, y=y)), x)


def _gaussian_estimate(posterior: Posterior, noise: Tensor) -> tuple[Tensor, Tensor]:
    """μ + ΣJᵀ(JΣJᵀ + s²I)⁻¹r, and its root mean square error on a draw from N(μ, Σ)."""
    jacobian, limit = Linearisation(posterior, posterior.start), torch.full_like(noise, BROADEST)

    def variance(jacobian: Linearisation) -> Tensor:
        return noise.square() + jacobian.unless_preconditioned(FAINTEST_NOISE**2 * jacobian.gains)

    def explain(jacobian: Linearisation, residual: Tensor) -> Tensor:
        covariance = posterior.covariance(limit)
        return jacobian.explain(covariance, variance(jacobian), residual, DATA_STEPS)

    x = posterior.start
    if posterior.linear:
        x = x + jacobian.explain_smoothly(jacobian.residual(), variance(jacobian) / SMOOTH_VARIANCE)
    x = x + explain(jacobian, jacobian.residual(x))
    for _ in range(0 if posterior.linear else GAUSS_NEWTON_STEPS):
        jacobian = Linearisation(posterior, x := x.clamp(0, 1))
        x = x + explain(jacobian, jacobian.residual(x)) / 2
    draw = posterior.draw(limit, "draw")
    error = explain(jacobian, jacobian.times(draw) + noise * jacobian.probe("draw")) - draw
    return x, mean_square(error).sqrt()


def _from_gaussian_estimate(posterior: Posterior, noise: Tensor) -> Tensor:
    x, error = _gaussian_estimate(posterior, noise)
    posterior = replace(posterior, start=x)

    def by_admm(rows: Tensor) -> Tensor:
        return _admm(posterior.take(rows), noise[rows], error[rows], FILLING)

    def by_chains(rows: Tensor) -> Tensor:
        first = FIRST_OF_CHAINS * error[rows]
        return run_chains(posterior.take(rows), THROUGH_NOISE, 2, noise[rows], first).mean(1)

    is_noisy = (noise > HEAVY_NOISE * Linearisation(posterior, x).gain.sqrt() * error)[:, 0]
    return in_groups([(by_chains, numbers_of(is_noisy)), (by_admm, numbers_of(~is_noisy))])


def _local_means(jacobian: Linearisation, white: Tensor) -> Tensor:
    """Tᵀy / TᵀT1, for a T that takes means of pixels (Knutsson and Westin 1993). `white` is T1.

    From flat grey, holes and the unseen rim of a blur would stay too grey.
    """
    images = jacobian.posterior.images
    total, weight = (images(jacobian.transposed(v)) for v in (jacobian.residual(), white))
    return jacobian.point + _weighted_mean(total, weight.relu()).flatten(1)


def _weighted_mean(total: Tensor, weight: Tensor) -> Tensor:
    """total / weight, with gaps filled from the same at half the size (Gortler et al. 1996)."""
    coarse, half = torch.zeros_like(total), ((total.shape[2] + 1) // 2, (total.shape[3] + 1) // 2)
    if total[0, 0].numel() > 1:
        coarse = _weighted_mean(adaptive_avg_pool2d(total, half), adaptive_avg_pool2d(weight, half))
        coarse = interpolate(coarse, total.shape[2:], mode="bilinear")
    return (total + FAINT_WEIGHT * coarse) / (weight + FAINT_WEIGHT)
