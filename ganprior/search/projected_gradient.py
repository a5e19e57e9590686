"""Projected gradient descent (Shah 2018): x ← project(x − η∇ψ(x)), with ψ half the data term."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ganprior.batching import in_passes
from ganprior.objectives.data_terms import squared_error
from ganprior.objectives.latent import LatentObjective
from ganprior.objectives.objective import differentiate
from ganprior.operators import Identity
from ganprior.problem import Problem
from ganprior.search.minimise import Optimiser, State, by_row, where_rows
from ganprior.search.starts import bank

GAIN_PAIRS = 16


@dataclass(frozen=True)
class ProjectedGradient:
    """Each step projects by a short search over z, which goes on from where the last one ended.

    The projection carries the objective's penalty times η, so a fixed point is a stationary point
    of the objective.

    Args:
        projector: The optimiser of that search.
        inner_steps: Its steps for each projection.
        rate: η, for an operator whose gain is 1.
        from_black: Whether the first step leaves from x = 0 instead of G(z).
        adaptive: Whether η shrinks after a step that raises the objective, and grows otherwise.
    """

    projector: Optimiser
    inner_steps: int
    rate: float
    from_black: bool = False
    adaptive: bool = False

    def start(self, objective: LatentObjective, point: Tensor) -> State:
        state = _at(objective, point, self.from_black)
        state["rate"] = self.rate / gain(objective.problem)
        return self.projector.start(_projection(objective, state), point) | state

    def step(self, objective: LatentObjective, state: State) -> State:
        projection = _projection(objective, state)
        value, gradient = projection.value_and_gradient(state["point"])
        search = state | {"value": value, "gradient": gradient}
        for _ in range(self.inner_steps):
            search = self.projector.step(projection, search)
        moved = _at(objective, search["point"])
        if not self.adaptive:
            return state | search | moved
        fell = moved["value"] < state["value"]
        kept = {name: where_rows(fell, moved[name], state[name]) for name in moved}
        return search | kept | {"rate": state["rate"] * torch.where(fell, 1.2, 0.5)}


def gain(problem: Problem) -> Tensor:
    """‖T(a) − T(b)‖² / ‖a − b‖² over pairs of generated images, for each row.

    This sets the step size. 1/‖A‖² would be far too cautious: no two images differ along A's
    strongest direction.
    """
    images = bank(problem)[1][: 2 * GAIN_PAIRS, None]
    measured = spanned = torch.zeros_like(problem.lam)
    for a, b in zip(images[::2], images[1::2], strict=True):
        rows = problem.operator.images or 1
        ends = [problem.forward(end.expand(rows, -1, -1, -1)) for end in (a, b)]
        measured = measured + (ends[0] - ends[1]).square().sum(1)
        spanned = spanned + (a - b).square().sum()
    return (measured / spanned).clamp(min=1e-20)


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
