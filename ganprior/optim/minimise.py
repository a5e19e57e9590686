"""The one minimisation loop. Images never interact: only starts of the same image compete."""

from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from ganprior.runtime.rows import numbers_of, where_rows
from ganprior.tuning import Schedule

# Tensors with a leading row axis. It always has a `point` and that point's `value`, and may say
# which rows are `settled`: only those can have converged.
type State = dict[str, Tensor]


class Optimiser(Protocol):
    """An immutable value. All that changes is in the state, so a finished row can leave it."""

    name: ClassVar[str]

    def start(self, objective: Any, point: Tensor) -> State: ...

    def step(self, objective: Any, state: State) -> State: ...


class Minimum(NamedTuple):
    """The best iterate of each image. Its value is infinite if no iterate's was finite.

    Attributes:
        history: The lowest value after each step, (B, steps). It is empty unless asked for.
    """

    point: Tensor
    value: Tensor
    steps: Tensor
    converged: Tensor
    history: Tensor


def minimise(
    objective: Any, optimiser: Optimiser, starts: Tensor, schedule: Schedule, history: int = 0
) -> Minimum:
    """Minimise the objective of each of B images from its S `starts`, (B, S, ...).

    Between intervals it drops the rows that have converged, diverged or lost to another start.

    Args:
        objective: What the optimiser needs, and also `take(rows)` and `scale(value)`.
        history: The length of the history, which is 0 or at least the schedule's steps.
    """
    images, per_image = starts.shape[:2]
    points = starts.flatten(0, 1).clone()
    values = torch.full((len(points),), torch.inf, device=starts.device)
    steps = torch.zeros_like(values, dtype=torch.long)
    converged = torch.zeros_like(values, dtype=torch.bool)
    trace = values[:, None].repeat(1, history)

    rows = torch.arange(len(points), device=starts.device)
    objective = objective.take(rows // per_image)
    state = optimiser.start(objective, points.clone())
    points, values = _better(state, points, values)
    for done in range(0, schedule.steps, schedule.interval):
        end = min(done + schedule.interval, schedule.steps)
        point, value = points[rows], values[rows]
        for step in range(done, end):
            state = optimiser.step(objective, state)
            point, value = _better(state, point, value)
            if history:
                trace[rows, step] = value
        settled = values[rows] - value <= schedule.tolerance * objective.scale(value)
        settled &= state.get("settled", True)
        points[rows], values[rows], converged[rows], steps[rows] = point, value, settled, end

        going = value.isfinite() & ~(settled & schedule.stop_early)
        if keep := dict(schedule.survivors).get(end):
            places = values.view(images, per_image).argsort(stable=True).argsort()
            going &= places.flatten()[rows] < keep
        staying = numbers_of(going)
        if len(staying) == 0:
            break
        if len(staying) < len(rows):
            rows, objective = rows[staying], objective.take(staying)
            state = {name: tensor[staying] for name, tensor in state.items()}

    winners = values.view(images, per_image).argmin(1)
    winners += per_image * torch.arange(images, device=starts.device)
    lowest = trace.view(images, per_image, history).amin(1).cummin(1).values
    return Minimum(points[winners], values[winners], steps[winners], converged[winners], lowest)


def _better(state: State, point: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    better = state["value"] < value  # False for NaN.
    return where_rows(better, state["point"], point), torch.where(better, state["value"], value)
