"""Projected gradient descent onto the generator's range, and its three ways to project."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from ganprior.errors import NotApplicable, require_positive
from ganprior.objectives.latent import DataTerm, LatentObjective, matched_loss, squared_error
from ganprior.operators import Identity
from ganprior.optim.minimise import Optimiser, State
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row, differentiate, where_rows
from ganprior.solvers.latent import LatentSearch
from ganprior.solvers.starts import gain
from ganprior.tuning import Search

# From the problem of finding the z nearest to an image, its y, and the descent's state → a new
# `point`, and whatever the next call should find in the state.
type Projector = Callable[[LatentObjective, State], State]

# The usual "bold driver": lengthen a step that helped a little, and halve one that did not.
GROWTH, SHRINKAGE = 1.2, 0.5
# Below this, a unit's estimated output is taken for rounding around zero.
ACTIVE = 1e-3
# Keeps the logit of a black or a white pixel finite.
SATURATED = 1e-4


@dataclass(frozen=True, kw_only=True)
class Descent(LatentSearch):
    """x ← project(x − η∇ψ(x)), with ψ half the data term (Shah and Hegde 2018).

    The projection carries the penalty times η, so a fixed point is stationary for the objective.
    `steps` counts projections, and `learning_rate` is that of the search within each.

    Args:
        projector: By default, a few steps of the search's optimiser.
        rate: η, for an operator whose gain on differences of images is 1.
        step_size: η itself, in place of `rate` over the gain.
        adaptive: Whether η shrinks after a step that raises the objective, and grows otherwise.
        from_black: Whether the first step leaves from x = 0 instead of G(z), unless `start` is set.
    """

    data: DataTerm = matched_loss
    projector: Projector | None = None
    rate: float = 0.5
    step_size: float | None = None
    adaptive: bool = True
    from_black: bool = False

    def require(self, problem: Problem, prior: Prior) -> None:
        super().require(problem, prior)
        if self.projector is layer_by_layer and getattr(prior.architecture, "kind", "") != "fc":
            raise NotApplicable("this solver needs a fully connected generator")

    def plan(self, problem: Problem, prior: Prior) -> Search:
        search = super().plan(problem, prior)
        if self.step_size is None:
            return search
        require_positive(step_size=self.step_size)
        return search.changed(low_precision=False)

    def optimiser(self, search: Search, prior: Prior, device: torch.device) -> Optimiser:
        if self.projector:
            return ProjectedGradient(self, self.projector)
        inner = super().optimiser(search, prior, device)

        def by_search(projection: LatentObjective, state: State) -> State:
            """It goes on with the optimiser's state from the last projection."""
            fresh = inner.start(projection, state["point"])
            state = fresh | state | {"value": fresh["value"], "gradient": fresh["gradient"]}
            for _ in range(search.inner_steps):
                state = inner.step(projection, state)
            return state

        return ProjectedGradient(self, by_search)


@dataclass(frozen=True)
class ProjectedGradient:
    """A `Descent` as an optimiser over z."""

    solver: Descent
    projector: Projector

    name: ClassVar = "projected-gradient"

    def start(self, objective: LatentObjective, point: Tensor) -> State:
        problem, step_size = objective.problem, self.solver.step_size
        if step_size is None:
            rate = self.solver.rate / gain(problem, objective.prior)
        else:
            rate = torch.full_like(problem.lam, step_size)
        black = self.solver.from_black and problem.start is None
        return _at(objective, point, black) | {"rate": rate}

    def step(self, objective: LatentObjective, state: State) -> State:
        problem, rate = objective.problem, state["rate"]
        target = state["image"] - by_row(rate, state["image"]) * state["image_gradient"]
        nearest = replace(problem, y=target, operator=Identity(), lam=problem.lam * rate)
        projected = state | self.projector(
            replace(objective, problem=nearest, data=squared_error), state
        )
        moved = _at(objective, projected["point"])
        if not self.solver.adaptive:
            return projected | moved
        fell = moved["value"] < state["value"]
        kept = {name: where_rows(fell, moved[name], state[name]) for name in moved}
        return projected | kept | {"rate": rate * torch.where(fell, GROWTH, SHRINKAGE)}


def _at(objective: LatentObjective, z: Tensor, black: bool = False) -> State:
    """The objective, the image and ∇ψ at z. A black image stands in for G(z), as no candidate."""

    def evaluate(part: LatentObjective, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = part.prior(z) * (not black)
        data, gradient = differentiate(lambda x: part.data(x, part.problem), x)
        return data + part.weighted_penalty(z, x) + (torch.inf if black else 0), x, gradient / 2

    value, image, gradient = objective.in_passes(evaluate, z)
    return {"point": z, "value": value, "image": image, "image_gradient": gradient}


def by_encoder(projection: LatentObjective, state: State) -> State:
    """z = E(x): one pass through the prior's encoder (Raj, Li and Bresler 2019)."""
    return {"point": projection.prior.part("encoder")(projection.problem.y)}


def layer_by_layer(projection: LatentObjective, state: State) -> State:
    """Undo a dense generator from its last layer, by a linear system each (Lei et al. 2019).

    A layer that does not expand leaves its input undetermined, so λ pulls each input towards its
    value under the current z.
    """
    problem, generator = projection.problem, projection.prior.part("generator")
    layers = list(_affine_layers(getattr(generator, "network", generator), state["point"]))
    image = problem.y.flatten(1).clamp(SATURATED, 1 - SATURATED)
    now = projection.prior(state["point"]).flatten(1).clamp(SATURATED, 1 - SATURATED)
    # A pixel's logit matters as much as the sigmoid is steep, where the pixel is and is to go.
    target, weights = image.logit(), image * (1 - image) * now * (1 - now)
    for matrix, bias, current in reversed(layers):
        gap = weights * (target - bias - current @ matrix)
        rows = zip(weights, gap, problem.lam, strict=True)
        target = current + torch.stack([_ridge_solution(matrix, *row) for row in rows])
        # A unit that is off says only that its input is low. One that was off is trusted less.
        weights = (target - ACTIVE).relu() * (current + ACTIVE)
    return {"point": target}


def _affine_layers(generator: nn.Module, z: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each run of layers up to a nonlinearity: its matrix, its bias, and its input under z."""
    run = nn.Sequential()
    for layer in generator.children():
        if not isinstance(layer, nn.ReLU | nn.Sigmoid):
            run.append(layer)
            continue
        bias = run(torch.zeros_like(z[:1]))
        yield run(torch.eye(z.shape[1], device=z.device)) - bias, bias, z
        z, run = layer(run(z)), nn.Sequential()


def _ridge_solution(matrix: Tensor, weights: Tensor, gap: Tensor, ridge: Tensor) -> Tensor:
    gram = ((matrix * weights) @ matrix.T).double()
    gram.diagonal().add_((ridge + 1e-7) * gram.diagonal().mean() + 1e-30)
    factor = torch.linalg.cholesky_ex(gram).L
    return torch.cholesky_solve((matrix @ gap).double()[:, None], factor)[:, 0].float()
