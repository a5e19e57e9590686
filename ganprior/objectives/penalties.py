"""How unlikely a candidate is before any measurement: (z, G(z), problem) → a value for each row."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ganprior.problem import Problem
from ganprior.runtime.rows import energy

Penalty = Callable[[Tensor, Tensor, Problem], Tensor]


def no_penalty(z: Tensor, x: Tensor, problem: Problem) -> Tensor:
    return z.new_zeros(len(z))


def latent_norm(z: Tensor, x: Tensor, problem: Problem) -> Tensor:
    """λ‖z‖²."""
    return problem.lam * energy(z)


def latent_surprise(z: Tensor, x: Tensor, problem: Problem) -> Tensor:
    """−λ log h(z) for the standard normal h, without its constant."""
    return latent_norm(z, x, problem) / 2


def latent_norm_per_measurement(z: Tensor, x: Tensor, problem: Problem) -> Tensor:
    """‖z‖²/N."""
    return energy(z) / problem.measurement_count()


def log_probability_fake(z: Tensor, x: Tensor, problem: Problem) -> Tensor:
    """λ log(1 − P(x))."""
    assert problem.prior.discriminator is not None
    return problem.lam * logsigmoid(-problem.prior.discriminator(x))


def probability_fake(z: Tensor, x: Tensor, problem: Problem) -> Tensor:
    """λ(1 − P(x)), which is −λP(x) up to a constant."""
    assert problem.prior.discriminator is not None
    return problem.lam * torch.sigmoid(-problem.prior.discriminator(x))
