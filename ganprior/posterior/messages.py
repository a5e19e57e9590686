"""Vector approximate message passing (Rangan 2019), for operators that spread errors evenly.

Under such an operator, the measurements are worth one noisy copy of the image. Each round makes a
better copy, and denoises it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ganprior.posterior.inference import Inference
from ganprior.posterior.linearisation import Linearisation, power

ROUNDS = 18
AVERAGED = 8
DAMPING = 0.8
SOLVE_STEPS = 4
NUDGE = 0.1
LOWEST_SIGMA = 0.002
AGREEING_STEPS = 3
# As a share of the error that is expected anyway.
AGREEMENT_COST = 0.03


class Belief(NamedTuple):
    """The estimate `x`, the `noise` of the measurements, and the copy that is x + σ·white noise."""

    x: Tensor
    noise: Tensor
    copy: Tensor
    sigma: Tensor


def spreads(inference: Inference) -> Tensor:
    """For each row, whether a smooth error in a quarter of the image comes back as white noise."""
    start, level = inference.model.start, torch.full_like(inference.model.start[:, :1], 0.3)
    near, white = Linearisation(inference, start), inference.noise(start, "white")
    error = inference.model.covariance_times(white, level)
    error[:, torch.arange(start.shape[1]) // max(1, start.shape[1] // 12) % 4 != 1] = 0
    left = _unbiased_step(near, near.times(error), 1e-3 * near.gain, 0)[0] - error

    def smoothness(v: Tensor) -> Tensor:
        return (v * inference.model.covariance_times(v, level)).mean(1, keepdim=True) / power(v)

    everywhere = power(left.square()) < 5 * power(left) ** 2  # White noise's kurtosis is 3.
    even = everywhere & (smoothness(left) < 1.6 * smoothness(white))
    return (even | (power(left) < 1e-4 * power(error)))[:, 0]


def pass_messages(inference: Inference) -> Belief:
    x = guess = inference.model.start
    rounds = []
    slope = doubt = None
    for turn in range(ROUNDS):
        near = Linearisation(inference, x)
        residual = near.residual(guess)
        surprise = near.mean(residual.square())
        # What the guess's own error does not explain is noise.
        ratio = 0.1 if doubt is None else (surprise / (near.gain * doubt) - 1).clamp(0.01, 1e4)
        step, seen = _unbiased_step(near, residual, ratio * near.gain, turn)
        share = (1 - seen).clamp(min=0.25) if slope is None else 1 - slope
        copy, sigma = guess + step, (share * power(step)).sqrt().clamp(min=LOWEST_SIGMA)

        x, slope = _denoised(inference, copy, sigma, turn)
        # Without its own part of the copy's noise, so that the next step's error is white again.
        guess = guess.lerp((x - slope * copy) / (1 - slope), DAMPING if turn else 1)
        doubt = sigma.square() * slope / (1 - slope)
        rounds.append((x, surprise, slope * sigma.square()))
    x, surprise, error = (
        torch.stack(each).mean(0) for each in zip(*rounds[-AVERAGED:], strict=True)
    )
    x = _agreeing(inference, x, sigma, AGREEMENT_COST * error)
    # The fit takes up a share of the noise: as much as the residual is of the surprise.
    near = Linearisation(inference, x)
    noise = (near.mean(near.residual(x).square()) * surprise) ** 0.25
    return Belief(x, noise, copy, sigma)


def _unbiased_step(
    near: Linearisation, residual: Tensor, ridge: Tensor, turn: int
) -> tuple[Tensor, Tensor]:
    """The ridge step, lengthened to be right on average, and the share of the image it sees."""
    probe = near.probe(turn)
    weights, probed = (near.solve(lambda v: v, ridge, b, SOLVE_STEPS) for b in (residual, probe))
    trace = (probe * (probe - ridge * probed)).sum(1, keepdim=True)
    seen = trace.clamp(min=1e-6) / near.point.shape[1]
    return near.transposed(weights) / seen, seen


def _denoised(
    inference: Inference, copy: Tensor, sigma: Tensor, turn: int
) -> tuple[Tensor, Tensor]:
    """The denoised copy, and the denoiser's mean slope there, measured along random signs."""
    signs = inference.noise(copy, "slope", turn).sign()
    copies = torch.cat([copy, copy + NUDGE * sigma * signs])
    twice = torch.arange(len(copy), device=copy.device).repeat(2)
    x, nudged = inference.model.take(twice).denoise(copies, sigma[twice], turn % 2 == 1).chunk(2)
    slope = ((nudged - x) * signs).mean(1, keepdim=True) / (NUDGE * sigma)
    return x, slope.clamp(1e-4, 0.95)


def _agreeing(inference: Inference, x: Tensor, sigma: Tensor, budget: Tensor) -> Tensor:
    """x, moved to fit y exactly if that takes a mean square within `budget`.

    With few measurements, the rounds leave a residual by chance, which is cheap to remove. One that
    is dear to remove is noise.
    """
    fitted = x
    for _ in range(AGREEING_STEPS):
        near, covariance = Linearisation(inference, fitted), inference.model.covariance(x, sigma)
        ridge = near.gain * (0.01 * sigma).square()
        weights = near.solve(covariance, ridge, near.residual(fitted), 2 * SOLVE_STEPS)
        fitted = (fitted + covariance(near.transposed(weights))).clamp(0, 1)
    return x.lerp(fitted, (budget / power(fitted - x)).nan_to_num().clamp(max=1))
