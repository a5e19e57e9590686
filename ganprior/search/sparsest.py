"""Minimising ‖r‖² + λ·sparsity(x) for a linear T, by whichever of two methods is quicker."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import Tensor
from torch.linalg import vecdot

from ganprior.objectives.sparsity import L1, Sparsity
from ganprior.operators.prepared import prepared
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row, flat
from ganprior.search.douglas_rachford import DouglasRachford
from ganprior.search.minimise import Minimum, Optimiser, Schedule, minimise_in_parts
from ganprior.search.primal_dual import ITERATIONS, PrimalDual

MOST_ITERATIONS = 2000
TOLERANCE = 0.01
# With more, factorising the matrix would take longer than it saves, or too much memory.
FEW_MEASUREMENTS = 1000
FEW_ENTRIES = 2**24


def sparsest(
    problem: Problem, sparsity: Sparsity, care: float, shape: tuple[int, ...] = ()
) -> Callable[[Tensor], Minimum]:
    """Any y → its minimum, with the problem's operator set up once.

    Args:
        shape: Of the unknown, if it is not an image.
    """
    optimiser: Optimiser
    if isinstance(sparsity, L1) and _is_small_matrix(problem, shape):
        optimiser = DouglasRachford.of(problem, sparsity, care)
    else:
        optimiser = PrimalDual(sparsity, care)
        problem = replace(problem, operator=prepared(problem.operator))
    steps, tolerance = MOST_ITERATIONS // ITERATIONS, TOLERANCE / care**2
    schedule = Schedule(optimiser, steps, tolerance=tolerance, round=1)

    def minimum(y: Tensor) -> Minimum:
        start = partial(_flat_start, shape=shape)
        found = minimise_in_parts(replace(problem, y=y), start, schedule, copies=16)
        return found._replace(steps=ITERATIONS * found.steps)

    return minimum


def _is_small_matrix(problem: Problem, shape: tuple[int, ...]) -> bool:
    """Measurements that form an image have a quicker operator than its matrix."""
    operator, count = problem.operator, flat(problem.y).shape[1]
    entries = count * math.prod(shape or problem.prior.image_shape)
    # An image's own operator must get the same method alone as in a batch.
    shared = operator.images is None and all(getattr(operator, f) is None for f in operator.by_row)
    return shared and problem.y.ndim == 2 and count <= FEW_MEASUREMENTS and entries <= FEW_ENTRIES


def _flat_start(problem: Problem, shape: tuple[int, ...]) -> Tensor:
    """Zero, or the uniform image that fits best."""
    if shape:
        return problem.lam.new_zeros(len(problem), *shape)
    white = problem.lam.new_ones(len(problem), *problem.prior.image_shape)
    response = problem.forward(white)
    level = vecdot(response, flat(problem.y)) / vecdot(response, response)
    return by_row(level.nan_to_num().clamp(0, 1), white) * white
