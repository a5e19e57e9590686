"""Conjugate gradients: minimise ½wᵀKw − bᵀw for a positive definite K, row by row, from w = 0."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.linalg import vecdot

from ganprior.objectives.objective import Objective
from ganprior.precision import TINY
from ganprior.problem import Problem
from ganprior.search.minimise import State


@dataclass(frozen=True)
class ConjugateGradient:
    """The method as an optimiser, which runs until each row has converged.

    Args:
        times: (problem, w) → Kw, with w of shape (R, N).
        target: problem → b.
    """

    times: Callable[[Problem, Tensor], Tensor]
    target: Callable[[Problem], Tensor]

    def start(self, objective: Objective, point: Tensor) -> State:
        return _start(self.target(objective.problem))

    def step(self, objective: Objective, state: State) -> State:
        return _step(partial(self.times, objective.problem), state)


def roughly_solve(times: Callable[[Tensor], Tensor], target: Tensor, steps: int) -> Tensor:
    """K⁻¹b after a fixed number of steps."""
    state = _start(target)
    for _ in range(steps):
        state = _step(times, state)
    return state["point"]


def _start(target: Tensor) -> State:
    size = vecdot(target, target)
    # An overflow must show in the value, which at w = 0 would be 0 whatever b is.
    value = torch.where(size.isfinite(), 0, torch.inf)
    moving = {"gap": target, "size": size, "direction": target}
    return {"point": torch.zeros_like(target), "value": value, **moving}


def _step(times: Callable[[Tensor], Tensor], state: State) -> State:
    direction, pushed = state["direction"], times(state["direction"])
    curvature = vecdot(direction, pushed)
    length = torch.where(curvature > 0, state["size"] / curvature, 0)
    gap = state["gap"].addcmul(length[:, None], pushed, value=-1)
    size = vecdot(gap, gap)
    return {
        "point": state["point"].addcmul(length[:, None], direction),
        "value": state["value"] - length * state["size"] / 2,
        "gap": gap,
        "size": size,
        "direction": gap.addcmul((size / state["size"].clamp(min=TINY))[:, None], direction),
    }
