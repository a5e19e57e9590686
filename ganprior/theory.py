"""The constants in the convergence theorems for projected gradient descent, measured.

They are extremes over pairs of generated images, so the true ones can only be worse.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ganprior.objectives.latent import LatentObjective, matched_loss
from ganprior.operators.physics import as_operator
from ganprior.priors.prior import Prior, as_prior
from ganprior.problem import Problem
from ganprior.runtime.rows import differentiate, energy
from ganprior.runtime.seeds import stream
from ganprior.solvers import starts
from ganprior.solvers.descent import Descent
from ganprior.solvers.solver import search_mode
from ganprior.tuning import Search

# Enough planted images for a steady median, and enough steps for a nearly exact projection.
PLANTED, PROJECTION_STEPS = 8, 40


class Diagnosis(NamedTuple):
    """The constants of Shah and Hegde 2018, for one operator and one prior.

    Attributes:
        srec: γ, the least ‖T(a) − T(b)‖² / ‖a − b‖².
        convexity: α, the least curvature of ψ between two images.
        smoothness: β, the greatest.
        losses: ψ at each iteration over its first value: the median over planted images.
    """

    srec: float
    convexity: float
    smoothness: float
    losses: list[float]

    @property
    def step_size(self) -> float:
        """η = 1/β. For a matrix α = γ, so it lies in (1/2γ, 1/γ) whenever the rate is below 1."""
        return 1 / self.smoothness

    @property
    def rate(self) -> float:
        """The predicted ψ(xₜ₊₁)/ψ(xₜ): β/α − 1, which for a matrix is 1/ηγ − 1."""
        return self.smoothness / self.convexity - 1 if self.convexity > 0 else torch.inf

    @property
    def predicted(self) -> list[float]:
        """The theorem's bound on `losses`. At a rate of 1 or more it promises nothing."""
        return [min(self.rate, 1) ** step for step in range(len(self.losses))]


def diagnose(
    operator: Callable[[Tensor], Tensor], prior: Prior, *, steps: int = 10, seed: int = 0
) -> Diagnosis:
    """Measure the constants, and run `pgd` at their step size on planted images with no noise.

    An operator that differs between images is diagnosed for its first.
    """
    prior = as_prior(prior)
    with search_mode():
        z = torch.randn(PLANTED, prior.latent_dim, generator=stream("planted", seed))
        planted = prior(z.to(prior.device))
        first = torch.zeros(1, dtype=torch.long, device=planted.device)
        operator = as_operator(operator, planted.device).take(first)
        problem = Problem.of(operator.smooth(planted), operator, prior, seed=seed)
        Descent(needs=("known",)).require(problem, prior)
        srec, convexity, smoothness = _constants(problem.take(first), prior)
        losses = _descend(problem, prior, 1 / smoothness, steps)
        return Diagnosis(srec, convexity, smoothness, losses)


def _constants(problem: Problem, prior: Prior) -> tuple[float, float, float]:
    images = starts.bank(problem, prior)[1]
    a, b = images[: len(images) // 2 * 2].chunk(2)
    distances = energy(a - b)
    gains = energy(problem.forward(a) - problem.forward(b)) / distances
    copies = torch.zeros(len(a), dtype=torch.long, device=a.device)
    curvatures = 2 * _bregman(problem.take(copies), a, b) / distances
    return float(gains.min()), float(curvatures.min()), float(curvatures.max())


def _bregman(problem: Problem, a: Tensor, b: Tensor) -> Tensor:
    """ψ(b) − ψ(a) − ⟨∇ψ(a), b − a⟩."""
    value, gradient = differentiate(lambda x: matched_loss(x, problem), a)
    return (matched_loss(b, problem) - value - (gradient * (b - a)).flatten(1).sum(1)) / 2


def _descend(problem: Problem, prior: Prior, step_size: float, steps: int) -> list[float]:
    search = Search(steps=1, inner_steps=PROJECTION_STEPS)
    descent = Descent(step_size=step_size, adaptive=False).optimiser(search, prior, problem.device)
    objective = LatentObjective(problem, prior, matched_loss)
    state = descent.start(objective, starts.from_bank(problem, prior, 1)[:, 0])
    losses = [state["value"]]
    for _ in range(steps):
        state = descent.step(objective, state)
        losses.append(state["value"])
    return (torch.stack(losses) / losses[0]).median(1).values.tolist()
