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


@dataclass(frozen=True)
class ConjugateGradient:
    """The method as an optimiser, which runs until each row has converged.

    Args:
        times: (problem, w) → Kw, with w of shape (R, N).
        target: problem → b.
    """

    times: Callable[[Any, Tensor], Tensor]
    target: Callable[[Any], Tensor]

    name: ClassVar = "conjugate-gradient"

    def start(self, objective: Any, point: Tensor) -> State:
        return _start(self.target(objective.problem))

    def step(self, objective: Any, state: State) -> State:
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
    moving = {"residual": target, "size": size, "direction": target}
    return {"point": torch.zeros_like(target), "value": value, **moving}


def _step(times: Callable[[Tensor], Tensor], state: State) -> State:
    direction, product = state["direction"], times(state["direction"])
    curvature = vecdot(direction, product)
    length = torch.where(curvature > 0, state["size"] / curvature, 0)
    residual = state["residual"].addcmul(length[:, None], product, value=-1)
    size = vecdot(residual, residual)
    return {
        "point": state["point"].addcmul(length[:, None], direction),
        "value": state["value"] - length * state["size"] / 2,
        "residual": residual,
        "size": size,
        "direction": residual.addcmul((size / state["size"].clamp(min=TINY))[:, None], direction),
    }
