"""The deep image prior: an untrained network for each image, fitted to y."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import conv_transpose2d, instance_norm, leaky_relu

from ganprior.errors import require_positive
from ganprior.objectives.latent import Objective, squared_error
from ganprior.objectives.sparsity import TotalVariation
from ganprior.optim.gradient import Adam
from ganprior.optim.minimise import minimise
from ganprior.priors import Prior
from ganprior.priors.networks import Crop, hidden_widths
from ganprior.problem import Problem
from ganprior.runtime.rows import differentiate
from ganprior.runtime.seeds import stream
from ganprior.solution import Solution
from ganprior.solvers.solver import Solver, conclude
from ganprior.tuning import Schedule


@dataclass(frozen=True, kw_only=True)
class DeepImagePrior(Solver):
    """x = f(θ), where θ minimises ‖y − Tf(θ)‖² + λ·TV(f(θ)) (Ulyanov, Vedaldi and Lempitsky 2018).

    f has the shape of a DCGAN and a fixed random input. It uses no part of the prior.

    Args:
        steps: Of Adam. It takes them all, since stopping there is what keeps noise out.
        learning_rate: Adam's.
        momentum: Adam's first β. With 0, it is RMSprop.
        width: Channels in the narrowest layer.
        history: Whether the solution has the objective after each step.
    """

    lam: float | Tensor | None = 0.01
    needs: tuple[str, ...] = ("known", "single")
    steps: int = 300
    learning_rate: float = 0.02
    momentum: float = 0.9
    width: int = 16
    history: bool = False

    def run(self, problem: Problem, prior: Prior) -> Solution:
        require_positive(learning_rate=self.learning_rate, width=self.width)
        channels, *sides = problem.shape
        widths = hidden_widths(max(8, min(sides)), self.width)[::-1]
        shapes = [torch.Size([*pair, 4, 4]) for pair in pairwise([*widths, channels])]
        draws = stream("untrained", problem.seed)
        coarsest = (math.ceil(side / 2 ** len(widths)) for side in sides)
        code = torch.randn(widths[0], *coarsest, generator=draws).to(problem.device)
        start = 0.02 * torch.randn(sum(map(math.prod, shapes)), generator=draws).to(code.device)

        objective = UntrainedObjective(problem, code, shapes)
        adam = Adam(self.learning_rate, (self.momentum, 0.99))
        schedule = Schedule(steps=self.steps, stop_early=False)
        starts = start.expand(len(problem), 1, -1)
        minimum = minimise(objective, adam, starts, schedule, self.steps * self.history)
        return conclude(problem, objective.image(minimum.point), adam.name, minimum)

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        return 100 * math.prod(problem.shape)


@dataclass(frozen=True, eq=False)
class UntrainedObjective(Objective):
    """‖r‖² + λ·TV(x), for x = f(point).

    Args:
        code: The network's input, (channels, height, width).
        shapes: Of the layers' weights, which a point holds end to end.
    """

    code: Tensor
    shapes: list[torch.Size]

    def image(self, point: Tensor) -> Tensor:
        # One group for each row, so that every image has a network of its own.
        rows, x = len(point), self.code.repeat(len(point), 1, 1)[None]
        layers = point.split([shape.numel() for shape in self.shapes], 1)
        for weights, shape in zip(layers, self.shapes, strict=True):
            x = leaky_relu(instance_norm(x), 0.2)
            x = conv_transpose2d(x, weights.reshape(-1, *shape[1:]), None, 2, 1, groups=rows)
        return Crop(*self.problem.shape[1:])(x.reshape(rows, -1, *x.shape[2:])).sigmoid()

    def value_and_gradient(self, point: Tensor) -> tuple[Tensor, Tensor]:
        def value(point: Tensor) -> Tensor:
            x = self.image(point)
            return squared_error(x, self.problem) + self.problem.lam * TotalVariation()(x)

        return differentiate(value, point)
