"""The one minimisation loop. Images never interact: only starts of the same image compete."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ganprior.objectives.objective import Objective
from ganprior.problem import Problem
from ganprior.runtime.batching import images_per_search
from ganprior.runtime.rows import numbers_of, where_rows

# Tensors with a leading row axis. It always has a `point` and that point's `value`, and
# may say which rows are `still`: only those can have converged.
State = dict[str, Tensor]


class Optimiser(Protocol):
    def start(self, objective: Any, point: Tensor) -> State: ...

    def step(self, objective: Any, state: State) -> State: ...


@dataclass(frozen=True)
class Schedule:
    """How long an optimiser runs, and on which rows.

    Args:
        optimiser: Takes the steps.
        steps: The most that a row gets.
        survivors: Step → how many of an image's best starts go on after it, at the end of a round.
        tolerance: A row has converged once a round improves it by less than this share.
        stop_early: Whether converged rows leave the batch.
        round: Steps between judgements of the rows, which a GPU runs without waiting.
    """

    optimiser: Optimiser
    steps: int
    survivors: Mapping[int, int] = field(default_factory=dict)
    tolerance: float = 1e-3
    stop_early: bool = True
    round: int = 10


class Minimum(NamedTuple):
    """The best iterate of each image. Its value is infinite if no iterate's was finite."""

    point: Tensor
    value: Tensor
    steps: Tensor
    converged: Tensor


def minimise(objective: Objective, starts: Tensor, schedule: Schedule) -> Minimum:
    """Minimise the objective of each of B images from its S `starts`, (B, S, ...)."""
    images, per_image = starts.shape[:2]
    points = starts.flatten(0, 1).clone()
    values = torch.full((len(points),), torch.inf, device=starts.device)
    steps = torch.zeros_like(values, dtype=torch.long)
    converged = torch.zeros_like(values, dtype=torch.bool)

    rows = torch.arange(len(points), device=starts.device)
    objective = objective.take(rows // per_image)
    state = schedule.optimiser.start(objective, points.clone())
    points, values = _better(state, points, values)
    for done in range(0, schedule.steps, schedule.round):
        count = min(schedule.round, schedule.steps - done)
        point, value = points[rows], values[rows]
        for _ in range(count):
            state = schedule.optimiser.step(objective, state)
            point, value = _better(state, point, value)
        settled = values[rows] - value <= schedule.tolerance * objective.scale(value)
        settled &= state.get("still", True)
        points[rows], values[rows], converged[rows] = point, value, settled
        steps[rows] += count

        going = value.isfinite() & ~(settled & schedule.stop_early)
        if keep := schedule.survivors.get(done + count):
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
    return Minimum(points[winners], values[winners], steps[winners], converged[winners])


def minimise_in_parts(
    problem: Problem, start: Callable[[Problem], Tensor], schedule: Schedule, copies: int
) -> Minimum:
    """From one start an image, by an optimiser that knows its objective and holds `copies`."""
    parts = problem.split(images_per_search(problem.prior, copies))
    return join(minimise(Objective(part), start(part)[:, None], schedule) for part in parts)


def join(minima: Iterable[Minimum]) -> Minimum:
    return Minimum(*map(torch.cat, zip(*minima, strict=True)))


def _better(state: State, point: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    better = state["value"] < value  # False for NaN.
    return where_rows(better, state["point"], point), torch.where(better, state["value"], value)
