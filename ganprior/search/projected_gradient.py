"""Projected gradient descent (Shah 2018): x ← project(x − η∇ψ(x)), with ψ half the data term."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ganprior.errors import require_positive
from ganprior.objectives.data_terms import squared_error
from ganprior.objectives.latent import LatentObjective
from ganprior.objectives.objective import differentiate
from ganprior.operators import Identity
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import by_row, where_rows
from ganprior.search.gain import gain
from ganprior.search.minimise import State
from ganprior.search.projectors import Projector


@dataclass(frozen=True)
class ProjectedGradient:
    """The projection carries the objective's penalty times η, so a fixed point is stationary.

    Args:
        projector: Finds the nearest generated image.
        rate: η, for an operator whose gain is 1.
        from_black: Whether the first step leaves from x = 0 instead of G(z).
        adaptive: Whether η shrinks after a step that raises the objective, and grows otherwise.
        step_size: η itself, in place of `rate` over the gain.
    """

    projector: Projector
    rate: float = 0.5
    from_black: bool = False
    adaptive: bool = False
    step_size: float | None = None

    def start(self, objective: LatentObjective, point: Tensor) -> State:
        problem = objective.problem
        if self.step_size is None:
            rate = self.rate / gain(problem)
        else:
            require_positive(step_size=self.step_size)
            rate = torch.full_like(problem.lam, self.step_size)
        return _at(objective, point, self.from_black) | {"rate": rate}

    def step(self, objective: LatentObjective, state: State) -> State:
        projected = state | self.projector(_projection(objective, state), state)
        moved = _at(objective, projected["point"])
        if not self.adaptive:
            return projected | moved
        fell = moved["value"] < state["value"]
        kept = {name: where_rows(fell, moved[name], state[name]) for name in moved}
        return projected | kept | {"rate": state["rate"] * torch.where(fell, 1.2, 0.5)}


def _at(objective: LatentObjective, z: Tensor, black: bool = False) -> State:
    """The objective, the image and ∇ψ at z. A black image stands in for G(z), as no candidate."""

    def one_pass(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        problem = objective.problem.take(rows)
        x = problem.prior(z[rows]) * (not black)
        data, gradient = differentiate(lambda x: objective.data(x, problem), x)
        return data + objective.penalty(z[rows], x, problem), x, gradient / 2

    value, image, slope = in_passes(one_pass, len(z), objective.problem.prior)
    return {
        "point": z,
        "value": value + (torch.inf if black else 0),
        "image": image,
        "slope": slope,
    }


def _projection(objective: LatentObjective, state: State) -> LatentObjective:
    target = state["image"] - by_row(state["rate"], state["slope"]) * state["slope"]
    lam = objective.problem.lam * state["rate"]
    problem = replace(objective.problem, y=target, operator=Identity(), lam=lam)
    return LatentObjective(problem, squared_error, objective.penalty)
