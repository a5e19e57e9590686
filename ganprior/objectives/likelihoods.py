"""Noise models for `map`. Each data term is −2/N times a log-likelihood, up to a constant."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import log_ndtr

from ganprior.errors import InputError, look_up
from ganprior.objectives.latent import DataTerm, absolute_error, for_each_row, squared_error
from ganprior.operators import Parametric, Quantiser
from ganprior.problem import Problem
from ganprior.runtime.rows import TINY, energy, flat

# No measurement is trusted beyond 60 dB. Without a floor, clean data would leave no minimum.
FLOOR = 1e-3
# Against the deviation of y: errors below it are what the generator misses, and no impulses.
ROUNDED_SHARE = 0.1
# Added to counts and their means, or one photon would be impossible where G(z) is black.
FAINTEST_MEAN = 0.1


class Noise(NamedTuple):
    """A likelihood and its noise level. `guess` starts the parameters that have no closed form."""

    data: DataTerm
    level: DataTerm
    guess: tuple[float, ...] = ()


def log_squared_error(x: Tensor, problem: Problem) -> Tensor:
    """log‖r‖²: Gaussian noise, with its deviation eliminated."""
    floor = FLOOR**2 * energy(flat(problem.y)) + TINY
    return (squared_error(x, problem) + floor).log()


def log_absolute_error(x: Tensor, problem: Problem) -> Tensor:
    """2 log‖r‖₁: Laplace noise, with its scale eliminated."""
    floor = FLOOR * flat(problem.y).abs().sum(1) + TINY
    return 2 * (absolute_error(x, problem) + floor).log()


def log_root_error(x: Tensor, problem: Problem) -> Tensor:
    """4 log Σ√|r|: noise of density exp(−√|r/s|), whose heavy tails stand for impulses.

    Its scale s is eliminated. Near r = 0 the root is rounded off, or no search could follow it.
    """
    spread = flat(problem.y).std(1, correction=0, keepdim=True)
    rounded = problem.residual(x).square() + (ROUNDED_SHARE * spread) ** 2 + TINY
    return 4 * (rounded**0.25).sum(1).log()


def poisson_deviance(x: Tensor, problem: Problem) -> Tensor:
    """2/N Σ μ − y + y log(y/μ), for counts y of means μ = T(x)."""
    values = problem.forward(x)
    counts, means = flat(problem.y) + FAINTEST_MEAN, values.relu() + FAINTEST_MEAN
    terms = means - counts + counts * (counts / means).log() + (-values).relu()
    return 2 * terms.sum(1) / problem.measurement_count()


def require_counts(y: Tensor) -> None:
    if y.is_complex() or (y < 0).any():
        raise InputError("with Poisson noise, y holds counts, which are real and never negative")


def bin_likelihood(x: Tensor, problem: Problem) -> Tensor:
    """From the probability of each observed bin, under Gaussian noise before the rounding."""
    assert isinstance(problem.operator, Quantiser)
    values, deviation = problem.operator.smooth(x), _bin_deviation(x, problem)[:, None]
    low, high = (flat(edge - values) / deviation for edge in problem.operator.bin_of(problem.y))
    return -2 * log_normal_mass(low, high).mean(1)


def log_normal_mass(low: Tensor, high: Tensor) -> Tensor:
    """log(Φ(high) − Φ(low)), reflected into the lower tail, where it stays finite."""
    upper = low + high > 0
    low, high = torch.where(upper, -high, low), torch.where(upper, -low, high)
    # Beyond these, float32 loses the slope, and the lower edge no longer counts.
    near = high.clamp(min=-30)
    top = log_ndtr(near)
    rest = log_ndtr(low.maximum(near.clamp(max=0) - 8).minimum(near - 1e-3)) - top
    return top + (-rest.expm1()).log() + 30 * (high - near)


def _deviation(x: Tensor, problem: Problem) -> Tensor:
    return (squared_error(x, problem) / problem.measurement_count()).sqrt()


def _laplace_scale(x: Tensor, problem: Problem) -> Tensor:
    return absolute_error(x, problem) / problem.measurement_count()


def _bin_deviation(x: Tensor, problem: Problem) -> Tensor:
    assert problem.noise_parameters is not None
    return problem.noise_parameters[:, 0].exp() + FLOOR


NOISES = {
    "gaussian": Noise(log_squared_error, _deviation),
    "laplace": Noise(log_absolute_error, _laplace_scale),
    "impulse": Noise(log_root_error, _laplace_scale),
    "poisson": Noise(poisson_deviance, _deviation),
}
# The noise before the rounding starts at e⁻², which is wide enough to feel any bin.
BINS = Noise(bin_likelihood, _bin_deviation, guess=(-2.0,))


def find_noise(noise: str | Callable[[Tensor], Tensor], problem: Problem) -> Noise:
    """By its name, or from a user's r → −log p(r) for each row."""
    if callable(noise):

        def data(x: Tensor, problem: Problem) -> Tensor:
            negative_log_p = for_each_row("noise", noise, problem.residual(x))
            return 2 * negative_log_p / problem.measurement_count()

        return Noise(data, _deviation)
    if noise == "poisson":
        require_counts(problem.y)
    operator = problem.operator
    known = operator.given(operator.guess[None]) if isinstance(operator, Parametric) else operator
    rounded = isinstance(known, Quantiser) and noise == "gaussian"
    return BINS if rounded else look_up("noise model", noise, NOISES)
