"""Conjugate gradients: minimise ½wᵀKw − bᵀw for a positive definite K, row by row."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vecdot

from ganprior.objectives.objective import Objective
from ganprior.problem import Problem
from ganprior.search.minimise import State


@dataclass(frozen=True)
class ConjugateGradient:
    """Args:
    times: (problem, w) → Kw, with w of shape (R, N).
    target: problem → b.
    """

    times: Callable[[Problem, Tensor], Tensor]
    target: Callable[[Problem], Tensor]

    def start(self, objective: Objective, point: Tensor) -> State:
        target = self.target(objective.problem)
        gap = target - self.times(objective.problem, point)
        value = -vecdot(point, target + gap) / 2
        # An overflow must show in the value, which at w = 0 would be 0 whatever b is.
        value = torch.where(vecdot(gap, gap).isfinite(), value, torch.inf)
        return {"point": point, "value": value, "gap": gap, "direction": gap}

    def step(self, objective: Objective, state: State) -> State:
        direction, tiny = state["direction"], torch.finfo(torch.float32).tiny
        pushed = self.times(objective.problem, direction)
        size = vecdot(state["gap"], state["gap"])
        length = size / vecdot(direction, pushed).clamp(min=tiny)
        gap = state["gap"] - length[:, None] * pushed
        return {
            "point": state["point"] + length[:, None] * direction,
            "value": state["value"] - length * size / 2,
            "gap": gap,
            "direction": gap + (vecdot(gap, gap) / size.clamp(min=tiny))[:, None] * direction,
        }
