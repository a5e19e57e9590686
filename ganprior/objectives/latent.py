"""Objectives over the generator's input: data(G(z)) + λ·penalty(z), and the terms of the papers.

A data term takes images and the problem, and a penalty takes z, G(z) and the prior. Each gives one
value for each row, (B,). Below, r = y − T(x), and P is the discriminator's probability of "real".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, logsigmoid

from ganprior.errors import InputError
from ganprior.operators import Mask, Parametric, Sigmoid
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import differentiate, energy, flat

type DataTerm = Callable[[Tensor, Problem], Tensor]
type Penalty = Callable[[Tensor, Tensor, Prior], Tensor]


def squared_error(x: Tensor, problem: Problem) -> Tensor:
    """‖r‖²."""
    return energy(problem.residual(x))


def absolute_error(x: Tensor, problem: Problem) -> Tensor:
    """‖r‖₁."""
    return problem.residual(x).abs().sum(1)


def weighted_absolute_error(x: Tensor, problem: Problem) -> Tensor:
    """‖W·r‖₁ (Yeh et al. 2017). Under a mask, W is the missing share of a 7 × 7 window."""
    if not isinstance(problem.operator, Mask):
        return absolute_error(x, problem)
    missing = (~problem.operator.known).float()
    weights = avg_pool2d(missing, 7, stride=1, padding=3, count_include_pad=False)
    return (flat(weights.expand_as(x)) * problem.residual(x).abs()).sum(1)


def matched_loss(x: Tensor, problem: Problem) -> Tensor:
    """2ψ, for projected gradient descent: the operator's own convex loss if it has one, or ‖r‖²."""
    if isinstance(problem.operator, Sigmoid):
        return problem.operator.matched_loss(x, problem.y)
    return squared_error(x, problem)


def no_penalty(z: Tensor, x: Tensor, prior: Prior) -> Tensor:
    return z.new_zeros(len(z))


def latent_norm(z: Tensor, x: Tensor, prior: Prior) -> Tensor:
    """‖z‖² (Bora et al. 2017)."""
    return energy(z)


def negative_log_density(z: Tensor, x: Tensor, prior: Prior) -> Tensor:
    """−log h(z) = ‖z‖²/2 for the standard normal h, without its constant (Asim et al. 2019)."""
    return energy(z) / 2


def log_probability_fake(z: Tensor, x: Tensor, prior: Prior) -> Tensor:
    """log(1 − P(x)) (Yeh et al. 2017)."""
    return logsigmoid(-prior.part("discriminator")(x))


def probability_fake(z: Tensor, x: Tensor, prior: Prior) -> Tensor:
    """1 − P(x), which is −P(x) up to a constant (Siavelis et al. 2020)."""
    return torch.sigmoid(-prior.part("discriminator")(x))


def for_each_row(name: str, function: Callable[..., Tensor], rows: Tensor, *more: object) -> Tensor:
    """Call a user's function. One value for all rows would broadcast, and couple them."""
    values = function(rows, *more) if callable(function) else None
    if not torch.is_tensor(values) or values.shape != rows.shape[:1]:
        raise InputError(f"{name} must be a function that gives one value for each row, (B,)")
    return values


@dataclass(frozen=True, eq=False)
class Objective:
    """Something to minimise for each row of a problem, by an optimiser that knows what it is."""

    problem: Problem

    def take(self, rows: Tensor) -> Self:
        return replace(self, problem=self.problem.take(rows))

    def scale(self, value: Tensor) -> Tensor:
        """What a change in the value is compared with, to judge convergence."""
        return value.abs()


@dataclass(frozen=True, eq=False)
class LatentObjective(Objective):
    """data(G(z)) + λ·penalty(z), for each row of a problem.

    A point is z, then any parameters α of the operator that have no closed form, then any of the
    noise model. `unpack` fills those in, so that no data term deals with unknowns.

    Args:
        noise_guess: Where the noise model's parameters start.
    """

    prior: Prior
    data: DataTerm = squared_error
    penalty: Penalty = no_penalty
    noise_guess: tuple[float, ...] = ()

    def __call__(self, point: Tensor) -> Tensor:
        z, x, _, problem = self.unpack(point)
        return for_each_row("data", self.data, x, problem) + self.weighted_penalty(z, x)

    def weighted_penalty(self, z: Tensor, x: Tensor) -> Tensor:
        return self.problem.lam * for_each_row("penalty", self.penalty, z, x, self.prior)

    def value_and_gradient(self, point: Tensor) -> tuple[Tensor, ...]:
        return self.in_passes(differentiate, point)

    def in_passes(
        self, compute: Callable[[Self, Tensor], tuple[Tensor, ...]], point: Tensor
    ) -> tuple[Tensor, ...]:
        """`compute(objective, point)`, on a few rows at a time."""
        shape = self.problem.shape
        return in_passes(lambda rows: compute(self.take(rows), point[rows]), point, shape)

    def pack(self, z: Tensor) -> Tensor:
        """Starting points from latents, (B, S, k)."""
        operator = self.problem.operator
        guesses = [operator.searched()] if isinstance(operator, Parametric) else []
        guess = torch.cat([*guesses, z.new_tensor(self.noise_guess)])
        return torch.cat([z, guess.expand(*z.shape[:2], -1)], 2)

    def unpack(self, point: Tensor) -> tuple[Tensor, Tensor, Tensor, Problem]:
        """z, G(z), α (empty if there is none), and the problem with nothing unknown but x."""
        z, rest = point.tensor_split([self.prior.latent_dim], 1)
        x, operator, alpha = self.prior(z), self.problem.operator, rest[:, :0]
        if isinstance(operator, Parametric):
            searched, rest = rest.tensor_split([len(operator.searched())], 1)
            alpha = operator.estimate(x, self.problem.y, searched)
            operator = operator.given(alpha)
        return z, x, alpha, replace(self.problem, operator=operator, noise_parameters=rest)


class MapObjective(LatentObjective):
    """data(G(z)) + penalty(z)/N: −2/N times a log-posterior, for N measurements. It has no λ."""

    def weighted_penalty(self, z: Tensor, x: Tensor) -> Tensor:
        return self.penalty(z, x, self.prior) / self.problem.measurement_count()

    def scale(self, value: Tensor) -> Tensor:
        """A change in a logarithm is a relative change already."""
        return torch.ones_like(value)
