"""A problem together with its model of images."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ganprior.posterior.model import ImageModel
from ganprior.problem import Problem
from ganprior.runtime.seeds import stream


@dataclass(frozen=True, eq=False)
class Inference:
    """What both methods work on.

    Args:
        problem: Its operator has no unknowns.
        linear: Whether that operator is linear.
    """

    problem: Problem
    model: ImageModel
    linear: bool

    def take(self, rows: Tensor) -> Self:
        return replace(self, problem=self.problem.take(rows), model=self.model.take(rows))

    def measure(self, x: Tensor) -> Tensor:
        return self.problem.forward(self.model.images(x))

    def noise(self, like: Tensor, *key: object, count: int = 1) -> Tensor:
        """White noise, the same for every image, so that none depends on its place in the batch.

        Args:
            count: Rows for each image. They come in opposite pairs, which cancel in a mean.
        """
        draws = stream("noise", self.problem.seed, *key)
        half = torch.randn((count + 1) // 2, like.shape[1], generator=draws).to(like.device)
        return torch.cat([half, -half])[:count].repeat(len(like) // count, 1)
