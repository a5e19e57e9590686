"""Laplace's equation in the hole of a mask: as an inpainter, and to blend another's seam."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ganprior.objectives.sparsity import differences, differences_adjoint
from ganprior.operators import Mask
from ganprior.problem import Problem
from ganprior.search.conjugate_gradient import ConjugateGradient
from ganprior.search.minimise import Minimum, Schedule, minimise_in_parts
from ganprior.solution import Solution
from ganprior.solvers.solver import Solver, conclude


def harmonic(problem: Problem) -> Solution:
    """Inpainting by diffusion: each missing pixel is the mean of its neighbours."""
    minimum = _fill(problem)
    return conclude(problem, problem.y + minimum.point.view_as(problem.y), None, minimum)


@dataclass(frozen=True)
class PoissonBlended:
    """Under a mask, the hole keeps the solver's gradients but meets the known pixels."""

    solver: Solver

    def __call__(self, problem: Problem) -> Solution:
        solution = self.solver(problem)
        if not isinstance(problem.operator, Mask) or solution.z is None:
            return solution
        mismatch = problem.y - problem.operator(problem.prior(solution.z))
        correction = _fill(replace(problem, y=mismatch)).point.view_as(problem.y)
        return replace(solution, x=(solution.x + correction).clamp(0, 1))


def _fill(problem: Problem) -> Minimum:
    """The values in the hole, flat, and zero elsewhere."""
    optimiser = ConjugateGradient(_laplacian_in_hole, lambda p: -_laplacian_in_hole(p, p.y))
    schedule = Schedule(optimiser, 3000, tolerance=1e-7)
    return minimise_in_parts(problem, lambda p: torch.zeros_like(p.y).flatten(1), schedule, 4)


def _laplacian_in_hole(problem: Problem, values: Tensor) -> Tensor:
    laplacian = differences_adjoint(differences(values.view_as(problem.y)))
    return (laplacian * ~problem.operator.observed(problem.y)).flatten(1)
