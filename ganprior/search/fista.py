"""Accelerated proximal gradient (Beck 2009) on ‖r‖² + λ·sparsity(x), for a linear T."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ganprior.objectives.objective import Objective
from ganprior.objectives.sparsity import Sparsity
from ganprior.problem import Problem
from ganprior.search.minimise import State, by_row
from ganprior.seeds import stream

POWER_STEPS = 20


@dataclass(frozen=True)
class Fista:
    """Momentum restarts on any row whose step turns back (O'Donoghue 2015).

    Args:
        cooling: The threshold starts high and falls to λ by this factor a step. Started at a small
            λ, the iteration crawls.
    """

    sparsity: Sparsity
    cooling: float = 0.95

    def start(self, objective: Objective, point: Tensor) -> State:
        problem = objective.problem
        residual = problem.residual(point)
        pull = self.sparsity.sparse_form(problem.adjoint(residual))
        return {
            "point": point,
            "value": self._value(problem, point, residual),
            "residual": residual,
            "ahead": point,
            "residual_ahead": residual,
            "age": torch.zeros_like(problem.lam),
            "rate": 1 / _squared_norm(problem, point.shape[1:]),
            "threshold": pull.flatten(1).abs().amax(1) / 10,
            "dual": torch.zeros_like(pull),
        }

    def step(self, objective: Objective, state: State) -> State:
        problem, ahead = objective.problem, state["ahead"]
        threshold = (self.cooling * state["threshold"]).maximum(problem.lam / 2)
        rate = by_row(state["rate"], ahead)
        descended = ahead + rate * problem.adjoint(state["residual_ahead"])
        bound = rate * by_row(threshold, ahead)
        point, dual = self.sparsity.shrink(descended, bound, state["dual"])
        residual = problem.residual(point)

        move = point - state["point"]
        turned_back = ((ahead - point) * move).flatten(1).sum(1) > 0
        age = torch.where(turned_back, 0, state["age"] + 1)
        momentum = age / (age + 3)
        return state | {
            "point": point,
            "value": self._value(problem, point, residual),
            "residual": residual,
            "ahead": point + by_row(momentum, move) * move,
            # T is linear, so this needs no further pass through it.
            "residual_ahead": residual + momentum[:, None] * (residual - state["residual"]),
            "age": age,
            "threshold": threshold,
            "dual": dual,
        }

    def _value(self, problem: Problem, x: Tensor, residual: Tensor) -> Tensor:
        return residual.square().sum(1) + problem.lam * self.sparsity(x)


def _squared_norm(problem: Problem, shape: torch.Size) -> Tensor:
    """‖T‖² for each row, by power iteration, with a margin for what that has not yet found."""
    x = torch.randn(shape, generator=stream("power")).to(problem.prior.device)
    x = x.expand(problem.operator.images or 1, *x.shape)
    for _ in range(POWER_STEPS):
        x = problem.adjoint(problem.forward(x / by_row(x.flatten(1).norm(dim=1), x)))
    return 1.1 * x.flatten(1).norm(dim=1).expand(len(problem))
