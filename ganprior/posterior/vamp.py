"""Vector approximate message passing (Rangan, Schniter and Fletcher 2019).

Under an incoherent operator, the measurements are worth one copy of the image with white noise: the
pseudo-data. Each round makes better pseudo-data by a linear step, and denoises it. On digits under
`sensing` this earns 7 dB over annealed chains, in half their time.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ganprior.optim.conjugate_gradient import LinearMap
from ganprior.posterior.denoising import LOWEST_SIGMA, with_divergence
from ganprior.posterior.model import SOLVE_STEPS, Covariance, Linearisation, Posterior
from ganprior.runtime.rows import mean_square, numbers_of

# Noise is not white if neighbours differ this many times more than independent values do.
ROUGH = 1.17
# Fitting y exactly may cost this share of the error that is expected anyway. It earns 0.2 dB.
FITTING_COST, FITTING_STEPS = 0.03, 3


class Rounds(NamedTuple):
    """The estimate settles and then only jitters, so the last rounds are averaged.

    Args:
        damping: The share of each new message that is taken.
        steps: Of conjugate gradients in each round.
        stale: The divergence costs a second pass. It is measured once σ has moved by this share.
    """

    total: int
    averaged: int
    damping: float
    steps: int
    stale: float


# A nonlinear T and a local denoiser settle slowly. Otherwise, fewer rounds lose under 0.1 dB.
MANY_ROUNDS = Rounds(18, averaged=8, damping=0.8, steps=SOLVE_STEPS, stale=0)
FEW_ROUNDS = Rounds(14, averaged=4, damping=0.95, steps=3, stale=0.12)


class Messages(NamedTuple):
    """The estimate `x`, the `noise` of the measurements, and pseudo-data with noise of `sigma`."""

    x: Tensor
    noise: Tensor
    pseudo_data: Tensor
    sigma: Tensor


def is_incoherent(posterior: Posterior) -> Tensor:
    """For each row, whether a smooth error in a quarter of the image comes back as white noise.

    That is what message passing assumes. Random matrices and the identity pass; masks do not.
    """
    if posterior.linear and posterior.problem.operator.is_shared and len(posterior.start) > 1:
        first = torch.zeros(1, dtype=torch.long, device=posterior.start.device)
        return is_incoherent(posterior.take(first)).repeat(len(posterior.start))
    start, sigma = posterior.start, torch.full_like(posterior.start[:, :1], 0.3)
    jacobian, white = Linearisation(posterior, start), posterior.noise(start, "white")
    error, undo = posterior.covariance_times(white, sigma), _lmmse(jacobian, 1e-3 * jacobian.gain)
    error[:, torch.arange(start.shape[1]) // max(1, start.shape[1] // 12) % 4 != 1] = 0
    left = undo(jacobian.times(error)) - error

    def smoothness(v: Tensor) -> Tensor:
        return (v * posterior.covariance_times(v, sigma)).mean(1, keepdim=True) / mean_square(v)

    kurtosis = mean_square(left.square()) / mean_square(left) ** 2  # White noise's is 3.
    is_white = (kurtosis < 5) & (smoothness(left) < 1.6 * smoothness(white))
    is_undone = mean_square(left) < 1e-4 * mean_square(error)
    if not (passes := (is_white | is_undone)[:, 0]).any():
        return passes
    # Undoing a mild blur leaves no error, but the noise comes out far from white.
    return passes & ~_is_rough(posterior.images(undo(jacobian.probe("white"))))


def _is_rough(noise: Tensor) -> Tensor:
    steps = torch.cat([noise.diff(dim=axis).flatten(1) for axis in (-2, -1)], 1)
    return (mean_square(steps) > 2 * ROUGH * mean_square(noise.flatten(1)))[:, 0]


def mixes_all_pixels(posterior: Posterior) -> Tensor:
    """For each row, whether JᵀJ spreads one pixel over the image, as sensing by blocks does not."""
    jacobian, impulse = Linearisation(posterior, posterior.start), torch.zeros_like(posterior.start)
    impulse[:, 0] = 1
    spread = jacobian.transposed(jacobian.times(impulse)).abs()
    return spread.median(1).values > 1e-4 * spread.amax(1)


def pass_messages(posterior: Posterior) -> Messages:
    """The posterior mean and the noise level, from the posterior's start."""
    x = extrinsic = posterior.start
    (divergence, measured_at), error_variance, rounds = x.new_zeros(2, len(x), 1), None, []
    gram, jacobian = posterior.gram, Linearisation(posterior, x)
    plan = FEW_ROUNDS if posterior.is_easy else MANY_ROUNDS
    for turn in range(plan.total):
        if turn and not posterior.linear:
            jacobian = Linearisation(posterior, x)
        residual = jacobian.residual(extrinsic)
        residual_variance = jacobian.mean(residual.square())
        ratio: Tensor | float = 0.1
        if error_variance is not None:  # What the message's own error does not explain is noise.
            ratio = (residual_variance / (jacobian.gain * error_variance) - 1).clamp(0.01, 1e4)
        ridge, noise_variance = ratio * jacobian.gain, residual_variance
        if gram and error_variance is not None:  # The faintest measurements show the noise best.
            noise_variance = gram.likeliest_noise(residual, error_variance)
            ridge = (noise_variance / error_variance).where(gram.helps, ridge)
        step = _lmmse(jacobian, ridge, turn, plan.steps)(residual)
        pseudo_data = extrinsic + step
        sigma = ((1 - divergence) * mean_square(step)).sqrt().clamp(min=LOWEST_SIGMA)

        stale = numbers_of((sigma - measured_at).abs() >= plan.stale * measured_at)
        x, slopes = with_divergence(posterior, pseudo_data, sigma, turn, stale)
        divergence[stale], measured_at[stale] = slopes, sigma[stale]
        # The Onsager correction: without its own part of the noise, the next error is white again.
        message = (x - divergence * pseudo_data) / (1 - divergence)
        extrinsic = extrinsic.lerp(message, plan.damping if turn else 1)
        error_variance = sigma.square() * divergence / (1 - divergence)
        rounds.append((x, residual_variance, noise_variance, divergence * sigma.square()))
    x, residual_variance, noise_variance, expected_error = (
        torch.stack(each).mean(0) for each in zip(*rounds[-plan.averaged :], strict=True)
    )
    x = _fit_measurements(posterior, x, sigma, FITTING_COST * expected_error)
    # The fit takes up a share of the noise, and the message adds its error: take the middle.
    jacobian = Linearisation(posterior, x)
    noise = (jacobian.mean(jacobian.residual(x).square()) * residual_variance) ** 0.25
    noise = noise_variance.sqrt().where(gram.helps, noise) if gram else noise
    return Messages(x, posterior.within_limits(noise), pseudo_data, sigma)


def _lmmse(
    jacobian: Linearisation, ridge: Tensor, turn: int = 0, steps: int = SOLVE_STEPS
) -> LinearMap:
    """VAMP's linear step: r ↦ Wr/d, with W = Jᵀ(JJᵀ + ρI)⁻¹, and d = tr(WJ)/n, which unbiases it.

    Args:
        ridge: ρ, the noise variance over the estimate's error variance, (R, 1).
    """
    solve, probe = partial(jacobian.solve, Covariance(), ridge, steps=steps), jacobian.probe(turn)
    trace = (probe * (probe - ridge * solve(probe))).sum(1, keepdim=True).clamp(min=1e-6)
    return lambda residual: jacobian.transposed(solve(residual)) * jacobian.point.shape[1] / trace


def _fit_measurements(posterior: Posterior, x: Tensor, sigma: Tensor, budget: Tensor) -> Tensor:
    """x, moved to fit y exactly if that takes a mean square within `budget`.

    With few measurements, the rounds leave a residual by chance, which is cheap to remove. One that
    is dear to remove is noise.
    """
    fitted, covariance = x, posterior.covariance(sigma, x)
    for _ in range(FITTING_STEPS):
        jacobian = Linearisation(posterior, fitted)
        ridge = jacobian.gain * (0.01 * sigma).square()
        step = jacobian.explain(covariance, ridge, jacobian.residual(fitted), 2 * SOLVE_STEPS)
        fitted = (fitted + step).clamp(0, 1)
    return x.lerp(fitted, (budget / mean_square(fitted - x)).nan_to_num().clamp(max=1))
