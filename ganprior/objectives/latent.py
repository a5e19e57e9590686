"""An objective over the generator's input, and over any unknowns beside it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ganprior.objectives.data_terms import DataTerm
from ganprior.objectives.objective import Objective, differentiate
from ganprior.objectives.penalties import Penalty
from ganprior.operators import Parametric
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes


@dataclass(frozen=True, eq=False)
class LatentObjective(Objective):
    """data(G(z)) + penalty(z), for each row of a problem.

    A point is z, then the operator's searched parameters, then the noise model's.

    Args:
        logarithmic: Whether a change in the value is a relative change already.
    """

    data: DataTerm
    penalty: Penalty
    logarithmic: bool = False

    def __call__(self, point: Tensor) -> Tensor:
        z, x, _, problem = unpack(self.problem, point)
        return self.data(x, problem) + self.penalty(z, x, problem)

    def value_and_gradient(self, point: Tensor) -> tuple[Tensor, Tensor]:
        def one_pass(rows: Tensor) -> tuple[Tensor, Tensor]:
            return differentiate(self.take(rows), point[rows])

        value, gradient = in_passes(one_pass, len(point), self.problem.prior)
        return value, gradient

    def scale(self, value: Tensor) -> Tensor:
        return torch.ones_like(value) if self.logarithmic else value.abs()


def pack(problem: Problem, z: Tensor, noise_guess: tuple[float, ...]) -> Tensor:
    """Starting points from latents, (B, S, k)."""
    guesses = [problem.operator.searched()] if isinstance(problem.operator, Parametric) else []
    guess = torch.cat([*guesses, z.new_tensor(noise_guess)])
    return torch.cat([z, guess.expand(*z.shape[:2], -1)], 2)


def unpack(problem: Problem, point: Tensor) -> tuple[Tensor, Tensor, Tensor, Problem]:
    """z, G(z), α (empty if there is none), and the problem with nothing unknown but x."""
    z, rest = point.tensor_split([problem.prior.latent_dim], 1)
    x, operator, alpha = problem.prior(z), problem.operator, rest[:, :0]
    if isinstance(operator, Parametric):
        searched, rest = rest.tensor_split([len(operator.searched())], 1)
        alpha = operator.estimate(x, problem.y, searched)
        operator = operator.given(alpha)
    return z, x, alpha, replace(problem, operator=operator, noise_parameters=rest)
