"""Noise that is not Gaussian, as Gaussian noise on weighted measurements.

Both methods reweight and solve again (Holland and Welsch 1977), so they serve every route of `auto`.
"""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from ganprior.operators import Weighted
from ganprior.posterior.outliers import find_outliers
from ganprior.problem import Problem
from ganprior.runtime.rows import numbers_of

# Added to each mean count, so that a dark estimate cannot make one photon count without bound.
DARK_COUNT = 0.5
# The most solves that look for outliers. They end once fewer than this share of those change.
MOST_ROUNDS, SETTLED = 3, 0.15


def weighted(problem: Problem, weights: Tensor) -> Problem:
    return replace(problem, y=weights * problem.y, operator=Weighted(problem.operator, weights))


def in_units_of_photon_noise(problem: Problem, x: Tensor) -> Problem:
    """A count's variance is its mean, so dividing by √T(x) leaves noise of deviation 1."""
    return weighted(problem, (problem.operator.smooth(x).relu() + DARK_COUNT).rsqrt())


def settled_outliers(
    problem: Problem, x: Tensor, estimate: Callable[[Problem], Tensor]
) -> tuple[Tensor, Tensor]:
    """`find_outliers`, against estimates that were made without them.

    That brings back what x had only failed to follow, and shows those that the worst had hidden.
    """
    outliers, matter = find_outliers(problem, x)
    rows = numbers_of(outliers.flatten(1).any(1))
    for _ in range(MOST_ROUNDS):
        if len(rows) == 0:
            break
        part, earlier = problem.take(rows), outliers[rows]
        outliers[rows], matter[rows] = find_outliers(part, estimate(weighted(part, ~earlier)))
        changes = (outliers[rows] != earlier).flatten(1).sum(1)
        rows = rows[changes > SETTLED * earlier.flatten(1).sum(1)]
    return outliers, matter
