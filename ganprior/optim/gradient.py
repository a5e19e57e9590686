"""Optimisers for any objective with a gradient: Adam, BFGS and L-BFGS, each by row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import torch
from torch import Tensor
from torch.linalg import vecdot

from ganprior.optim.minimise import State
from ganprior.runtime.kernels import rows_times
from ganprior.runtime.rows import where_rows

# As a share of the longest step, so that the first one is never cut short.
FIRST_STEP = 0.75
# The constants of the two Wolfe conditions, within the usual ranges (Nocedal and Wright 2006).
SUFFICIENT_DECREASE, STILL_STEEP = 1e-4, 0.7
# In one update. One flat stretch of the objective must not spoil the whole model.
LARGEST_RESCALING = 2
# Pairs that L-BFGS keeps. Its authors advise 3 to 20.
MEMORY = 12


class Differentiable(Protocol):
    def value_and_gradient(self, point: Tensor) -> tuple[Tensor, ...]: ...

    def scale(self, value: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Adam:
    """x ← x − rate·m̂/(√v̂ + ε), for moving means m of the gradient and v of its square.

    Kingma and Ba 2015. With a first β of 0, it is RMSprop.

    Args:
        project: Onto the set that each new point must lie in.
    """

    rate: float
    betas: tuple[float, float] = (0.9, 0.999)
    project: Callable[[Tensor], Tensor] = lambda point: point

    name: ClassVar = "adam"

    def start(self, objective: Differentiable, point: Tensor) -> State:
        zeros = torch.zeros_like(point)
        return _at(objective, point) | {"mean": zeros, "square": zeros, "count": zeros[:, :1]}

    def step(self, objective: Differentiable, state: State) -> State:
        count = state["count"] + 1
        mean = state["mean"].lerp(state["gradient"], 1 - self.betas[0])
        square = state["gradient"].square().lerp_(state["square"], self.betas[1])
        deviation = (square / (1 - self.betas[1] ** count)).sqrt_().add_(1e-8)
        deviation *= 1 - self.betas[0] ** count
        point = self.project(state["point"].addcdiv(mean, deviation, value=-self.rate))
        return _at(objective, point) | {"mean": mean, "square": square, "count": count}


@dataclass(frozen=True, eq=False)
class BFGS:
    """x ← x − t·H∇f, where H models the inverse Hessian (Nocedal and Wright 2006, chapter 6).

    Each row has its own H, (k, k), and its own length t. A step is one evaluation: a row whose
    trial fails stays where it is and shortens its next one, so no row waits for another.

    Args:
        slack: The share by which a step may raise the value.
        max_step: The longest step, as a root mean square.
        preconditioner: The first H, up to a factor, for the first coordinates. By default, I.
    """

    slack: float = 0.0
    max_step: float = 0.4
    preconditioner: Tensor | None = None

    name: ClassVar = "bfgs"

    def start(self, objective: Differentiable, point: Tensor) -> State:
        state = _at(objective, point) | {"length": point.new_ones(len(point))}
        return state | self._first_model(state["gradient"])

    def step(self, objective: Differentiable, state: State) -> State:
        gradient = state["gradient"]
        direction = -self._times(state, gradient)
        length = state["length"].minimum(self.max_step / _rms(direction))
        move = length[:, None] * direction
        trial = state["point"] + move
        value, new_gradient = objective.value_and_gradient(trial)

        slope, new_slope = vecdot(gradient, move), vecdot(new_gradient, move)
        rise = value - state["value"]
        allowed = SUFFICIENT_DECREASE * slope + self.slack * objective.scale(state["value"])
        accepted = rise <= allowed
        longer = torch.where(new_slope < STILL_STEEP * slope, 2 * length, 1).clamp(min=1)
        # To the lowest point of the parabola through what is known along the move.
        shorter = length * (slope / (2 * (slope - rise))).nan_to_num(0.1).clamp(0.1, 0.5)
        # A failed trial measures curvature too.
        curved = (new_slope > 0.99 * slope) & (new_slope < torch.inf)
        return self._updated(state, move, new_gradient - gradient, curved) | {
            "point": where_rows(accepted, trial, state["point"]),
            "value": torch.where(accepted, value, state["value"]),
            "gradient": where_rows(accepted, new_gradient, gradient),
            "length": torch.where(accepted, longer, shorter),
        }

    def _first_scale(self, direction: Tensor) -> Tensor:
        return FIRST_STEP * self.max_step / _rms(direction).clamp(min=1e-20)

    def _first_model(self, gradient: Tensor) -> State:
        model = torch.eye(gradient.shape[1], device=gradient.device)
        if self.preconditioner is not None:
            model[: len(self.preconditioner), : len(self.preconditioner)] = self.preconditioner
        scale = self._first_scale(rows_times(gradient, model))
        return {"inverse_hessian": scale[:, None, None] * model}

    def _times(self, state: State, vectors: Tensor) -> Tensor:
        """Hv for each row."""
        return (vectors[:, None] @ state["inverse_hessian"]).squeeze(1)

    def _updated(self, state: State, move: Tensor, change: Tensor, rows: Tensor) -> State:
        """The model after a move and its change of gradient, on the chosen rows.

        BFGS is slow to mend an H that is too small, so such an H is first scaled up (Oren and
        Luenberger 1974).
        """
        curvature = vecdot(move, change)[:, None]
        predicted = self._times(state, change)
        ratio = vecdot(change, predicted)[:, None] / curvature
        scale = torch.where(rows[:, None], (1 / ratio).clamp(1, LARGEST_RESCALING), 1)
        half = ((1 + scale * ratio) / 2 * move - scale * predicted) / curvature
        half, move = (torch.where(rows[:, None], vector, 0) for vector in (half, move))
        left, right = torch.stack([half, move], 2), torch.stack([move, half], 1)
        scaled = scale[:, :, None] * state["inverse_hessian"]
        return {"inverse_hessian": scaled.baddbmm_(left, right)}


class LBFGS(BFGS):
    """The same, with H implied by a multiple of I and the last few moves (Liu and Nocedal 1989).

    Its time and memory grow as k, not k². A stored pair is scaled so that move·change = 1.
    """

    name: ClassVar = "l-bfgs"

    def _first_model(self, gradient: Tensor) -> State:
        pairs = gradient.new_zeros(len(gradient), MEMORY, 2, gradient.shape[1])
        return {"pairs": pairs, "scale": self._first_scale(gradient)}

    def _times(self, state: State, vectors: Tensor) -> Tensor:
        newest_first, shares = [pair.unbind(1) for pair in state["pairs"].unbind(1)], []
        for move, change in newest_first:
            shares.append(vecdot(move, vectors))
            vectors = vectors - shares[-1][:, None] * change
        vectors = state["scale"][:, None] * vectors
        for move, change in reversed(newest_first):
            vectors = vectors + (shares.pop() - vecdot(change, vectors))[:, None] * move
        return vectors

    def _updated(self, state: State, move: Tensor, change: Tensor, rows: Tensor) -> State:
        curvature = vecdot(move, change)
        newest = torch.stack([move, change], 1) * curvature.rsqrt()[:, None, None]
        pairs = torch.cat([newest[:, None], state["pairs"][:, :-1]], 1)
        model = {"pairs": pairs, "scale": curvature / vecdot(change, change)}
        return {name: where_rows(rows, model[name], state[name]) for name in model}


def _at(objective: Differentiable, point: Tensor) -> State:
    value, gradient = objective.value_and_gradient(point)
    return {"point": point, "value": value, "gradient": gradient}


def _rms(vectors: Tensor) -> Tensor:
    return vectors.norm(dim=1) / vectors.shape[1] ** 0.5
