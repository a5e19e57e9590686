"""Sparsity in the DCT basis: the classical baseline."""

from dataclasses import dataclass

import torch

from ganprior.batching import images_per_search
from ganprior.dct import inverse_dct
from ganprior.objectives.objective import Objective
from ganprior.problem import Problem
from ganprior.search.fista import Fista
from ganprior.search.minimise import Schedule, join, minimise
from ganprior.solution import Solution
from ganprior.solvers.solver import conclude, require_linear


@dataclass(frozen=True)
class LassoDct:
    """x minimises ‖r‖² + λ‖DCT x‖₁, and is then clipped to [0, 1]."""

    steps: int = 2000
    tolerance: float = 1e-5

    def __call__(self, problem: Problem) -> Solution:
        require_linear(problem)
        prior = problem.prior
        schedule = Schedule(Fista(), self.steps, tolerance=self.tolerance)
        black = torch.zeros(prior.image_shape, device=prior.device)
        minimum = join(
            minimise(Objective(part), black.expand(len(part), 1, *black.shape), schedule)
            for part in problem.split(images_per_search(prior, 4))
        )
        return conclude(problem, inverse_dct(minimum.point), None, minimum)
