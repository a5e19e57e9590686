"""Minimising ‖r‖² + λ·sparsity(x) for a linear T, by whichever of two methods is quicker."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.linalg import vecdot

from ganprior.objectives.sparsity import L1, Sparsity
from ganprior.operators.prepared import prepared
from ganprior.problem import Problem
from ganprior.rows import by_row, flat
from ganprior.search.douglas_rachford import DouglasRachford
from ganprior.search.minimise import Minimum, Optimiser, Schedule, minimise_in_parts
from ganprior.search.primal_dual import ITERATIONS, PrimalDual

MOST_ITERATIONS = 2000
TOLERANCE = 0.01
# With more, factorising the matrix would take longer than it saves.
FEW_MEASUREMENTS = 1000


def sparsest(
    problem: Problem, sparsity: Sparsity, care: float, shape: tuple[int, ...] = ()
) -> Callable[[Tensor], Minimum]:
    """Any y → its minimum, with the problem's operator set up once.

    Args:
        shape: Of the unknown, if it is not an image.
    """
    start = partial(_flat_start, shape=shape)
    if not (isinstance(sparsity, L1) and _is_small_matrix(problem)):
        problem = replace(problem, operator=prepared(problem.operator))
        return partial(_minimum, problem, start, PrimalDual(sparsity, care), care)
    units = torch.eye(flat(problem.y).shape[1], device=problem.y.device)
    design = sparsity.transform(problem.adjoint(units))
    optimiser, shape = DouglasRachford.of(design.flatten(1), care), design.shape[1:]

    def in_the_basis(y: Tensor) -> Minimum:
        found = _minimum(
            problem, lambda part: sparsity.transform(start(part)).flatten(1), optimiser, care, y
        )
        return found._replace(point=sparsity.inverse(found.point.view(-1, *shape)))

    return in_the_basis


def _is_small_matrix(problem: Problem) -> bool:
    """Measurements that form an image have a quicker operator than its matrix."""
    shared = problem.operator.images is None
    return shared and problem.y.ndim == 2 and flat(problem.y).shape[1] <= FEW_MEASUREMENTS


def _minimum(
    problem: Problem,
    start: Callable[[Problem], Tensor],
    optimiser: Optimiser,
    care: float,
    y: Tensor,
) -> Minimum:
    steps, tolerance = MOST_ITERATIONS // ITERATIONS, TOLERANCE / care**2
    schedule = Schedule(optimiser, steps, tolerance=tolerance, round=1)
    minimum = minimise_in_parts(replace(problem, y=y), start, schedule, 16)
    return minimum._replace(steps=ITERATIONS * minimum.steps)


def _flat_start(problem: Problem, shape: tuple[int, ...]) -> Tensor:
    """Zero, or the uniform image that fits best."""
    if shape:
        return problem.lam.new_zeros(len(problem), *shape)
    white = problem.lam.new_ones(len(problem), *problem.prior.image_shape)
    response = problem.forward(white)
    level = vecdot(response, flat(problem.y)) / vecdot(response, response)
    return by_row(level.nan_to_num().clamp(0, 1), white) * white
