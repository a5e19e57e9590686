"""Ways to find the latent of the generated image that is nearest to a target, `problem.y`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from ganprior.objectives.latent import LatentObjective
from ganprior.priors.folding import Folded
from ganprior.search.minimise import Optimiser, State

# Below this, a unit's estimated output is taken for rounding around zero.
ACTIVE = 1e-3
SATURATED = 1e-4


class Projector(Protocol):
    def __call__(self, projection: LatentObjective, state: State) -> State:
        """A new `point`, and whatever the next call should find in its state."""


@dataclass(frozen=True)
class BySearch:
    """A few steps of an optimiser, which goes on from where the last projection ended."""

    optimiser: Optimiser
    steps: int

    def __call__(self, projection: LatentObjective, state: State) -> State:
        fresh = self.optimiser.start(projection, state["point"])
        search = fresh | state | {"value": fresh["value"], "gradient": fresh["gradient"]}
        for _ in range(self.steps):
            search = self.optimiser.step(projection, search)
        return search


def by_encoder(projection: LatentObjective, state: State) -> State:
    """Raj 2019: one pass through the prior's encoder."""
    encoder = projection.problem.prior.encoder
    assert encoder is not None
    return {"point": encoder(projection.problem.y)}


def layer_by_layer(projection: LatentObjective, state: State) -> State:
    """Lei 2019: undo a fully connected generator from its last layer, by a linear system each.

    A layer that does not expand leaves its input undetermined, so λ pulls each input towards its
    value under the current z.
    """
    problem = projection.problem
    generator = problem.prior.generator
    network = generator.network if isinstance(generator, Folded) else generator
    layers = list(_affine_layers(network, state["point"]))
    image = problem.y.flatten(1).clamp(SATURATED, 1 - SATURATED)
    now = problem.prior(state["point"]).flatten(1).clamp(SATURATED, 1 - SATURATED)
    # A pixel's logit matters as much as the sigmoid is steep, where the pixel is and is to go.
    target, weights = image.logit(), image * (1 - image) * now * (1 - now)
    for matrix, bias, current in reversed(layers):
        gap = weights * (target - bias - current @ matrix)
        changes = map(_ridge_solution, [matrix] * len(gap), weights, gap, problem.lam)
        target = current + torch.stack(list(changes))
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
