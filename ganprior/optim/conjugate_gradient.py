"""Conjugate gradients: minimise ½wᵀKw − bᵀw for a positive definite K, row by row, from w = 0.

Hestenes and Stiefel 1952.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.linalg import vecdot

from ganprior.optim.minimise import State
from ganprior.runtime.rows import TINY

type LinearMap = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class ConjugateGradient:
    """The method as an optimiser, which runs until each row has converged.

    Args:
        times: (problem, w) → Kw, with w of shape (R, N).
        target: problem → b.
        precondition: (problem, r) → Mr, for a positive definite M that is roughly K⁻¹.
    """

    times: Callable[[Any, Tensor], Tensor]
    target: Callable[[Any], Tensor]
    precondition: Callable[[Any, Tensor], Tensor] = lambda problem, residual: residual

    name: ClassVar = "conjugate-gradient"

    def start(self, objective: Any, point: Tensor) -> State:
        return _start(self.target(objective.problem), partial(self.precondition, objective.problem))

    def step(self, objective: Any, state: State) -> State:
        problem = objective.problem
        return _step(partial(self.times, problem), state, partial(self.precondition, problem))


def roughly_solve(
    times: LinearMap, target: Tensor, steps: int, precondition: LinearMap = lambda r: r
) -> Tensor:
    """K⁻¹b after a fixed number of steps."""
    state = _start(target, precondition)
    for _ in range(steps):
        state = _step(times, state, precondition)
    return state["point"]


def _start(target: Tensor, precondition: LinearMap) -> State:
    direction = precondition(target)
    size = vecdot(target, direction)
    # An overflow must show in the value, which at w = 0 would be 0 whatever b is.
    value = torch.where(size.isfinite(), 0, torch.inf)
    moving = {"residual": target, "size": size, "direction": direction}
    return {"point": torch.zeros_like(target), "value": value, **moving}


def _step(times: LinearMap, state: State, precondition: LinearMap) -> State:
    direction, product = state["direction"], times(state["direction"])
    curvature = vecdot(direction, product)
    length = torch.where(curvature > 0, state["size"] / curvature, 0)
    residual = state["residual"].addcmul(length[:, None], product, value=-1)
    descent = precondition(residual)
    size = vecdot(residual, descent)
    return {
        "point": state["point"].addcmul(length[:, None], direction),
        "value": state["value"] - length * state["size"] / 2,
        "residual": residual,
        "size": size,
        "direction": descent.addcmul((size / state["size"].clamp(min=TINY))[:, None], direction),
    }
