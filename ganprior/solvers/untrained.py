"""The deep image prior (Ulyanov 2018): an untrained network for each image, fitted to y."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import conv_transpose2d, instance_norm, leaky_relu

from ganprior.objectives.data_terms import squared_error
from ganprior.objectives.objective import Objective, differentiate
from ganprior.objectives.sparsity import TotalVariation
from ganprior.priors.convolutional import generator_layout
from ganprior.priors.layers import Crop
from ganprior.problem import Problem
from ganprior.runtime.batching import images_per_search
from ganprior.runtime.seeds import stream
from ganprior.search.minimise import Schedule, join, minimise
from ganprior.solution import Solution
from ganprior.solvers.solver import conclude

WIDTH = 16


@dataclass(frozen=True, eq=False)
class UntrainedObjective(Objective):
    """‖r‖² + λ·TV(x), for x = f(point): a DCGAN-shaped network with a fixed random input.

    Args:
        code: That input, (channels, side, side).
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
        x = x.reshape(rows, -1, *x.shape[2:])
        return Crop(self.problem.prior.image_shape[-1])(x).sigmoid()

    def value_and_gradient(self, point: Tensor) -> tuple[Tensor, Tensor]:
        def value(point: Tensor) -> Tensor:
            x = self.image(point)
            return squared_error(x, self.problem) + self.problem.lam * TotalVariation()(x)

        return differentiate(value, point)


@dataclass(frozen=True)
class DeepImagePrior:
    """It takes only the images' shape from the prior."""

    schedule: Schedule

    def __call__(self, problem: Problem) -> Solution:
        channels, _, size = problem.prior.image_shape
        widths, side = generator_layout(size, WIDTH)
        shapes = [torch.Size([*pair, 4, 4]) for pair in pairwise([*widths, channels])]
        draws = stream("untrained", problem.seed)
        code = torch.randn(widths[0], side, side, generator=draws).to(problem.prior.device)
        start = 0.02 * torch.randn(sum(map(math.prod, shapes)), generator=draws).to(code.device)

        minima = []
        for part in problem.split(images_per_search(problem.prior, copies=64)):
            objective = UntrainedObjective(part, code, shapes)
            found = minimise(objective, start.expand(len(part), 1, -1), self.schedule)
            minima.append(found._replace(point=objective.image(found.point)))
        minimum = join(minima)
        return conclude(problem, minimum.point, None, minimum)
