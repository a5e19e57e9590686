"""Adam (Kingma 2015), with all of its state held by row so that rows can leave the batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ganprior.objectives.objective import Differentiable
from ganprior.search.minimise import State

EPSILON = 1e-8


@dataclass(frozen=True)
class Adam:
    """With a first β of 0, it is RMSprop."""

    rate: float
    betas: tuple[float, float] = (0.9, 0.999)

    def start(self, objective: Differentiable, point: Tensor) -> State:
        value, gradient = objective.value_and_gradient(point)
        zeros = torch.zeros_like(point)
        moments = {"mean": zeros, "square": zeros, "count": zeros[:, :1]}
        return {"point": point, "value": value, "gradient": gradient, **moments}

    def step(self, objective: Differentiable, state: State) -> State:
        count = state["count"] + 1
        mean = state["mean"].lerp(state["gradient"], 1 - self.betas[0])
        square = state["gradient"].square().lerp_(state["square"], self.betas[1])
        deviation = (square / (1 - self.betas[1] ** count)).sqrt_().add_(EPSILON)
        deviation *= 1 - self.betas[0] ** count
        point = state["point"].addcdiv(mean, deviation, value=-self.rate)
        value, gradient = objective.value_and_gradient(point)
        moments = {"mean": mean, "square": square, "count": count}
        return {"point": point, "value": value, "gradient": gradient, **moments}
