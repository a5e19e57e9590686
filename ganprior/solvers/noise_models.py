"""Noise that is not Gaussian, as Gaussian noise on weighted measurements.

Both methods reweight and solve again (Holland and Welsch 1977), so they serve all of `auto`.
"""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from ganprior.operators import Weighted
from ganprior.posterior.outliers import find_outliers
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row, numbers_of
from ganprior.solution import Solution

# Added to each mean count, so that a dark estimate cannot make one photon count without bound.
DARK_COUNT = 0.5
ANSCOMBE = 3 / 8
# The most solves that look for outliers. They end once fewer than this share of those change.
MOST_ROUNDS, SETTLED = 3, 0.15


def weighted(problem: Problem, weights: Tensor) -> Problem:
    return replace(problem, y=weights * problem.y, operator=Weighted(problem.operator, weights))


def in_units_of_photon_noise(problem: Problem, x: Tensor) -> Problem:
    """A count's variance is its mean, so dividing by √T(x) leaves noise of deviation 1."""
    return weighted(problem, (problem.operator.smooth(x).relu() + DARK_COUNT).rsqrt())


def by_stabilising(
    problem: Problem, peak: Tensor, solve: Callable[[Problem, Tensor], Solution]
) -> Solution:
    """For pixels that each count up to `peak` photons, (B,), with y in units of that.

    2√(count + ⅜) has noise of deviation 1 (Anscombe 1948), and is an image too, so `solve` gets
    that and its noise. The way back allows for the root's bias (Mäkitalo and Foi 2011).
    """
    peaks = by_row(peak, problem.y)
    black = 2 * ANSCOMBE**0.5
    span = 2 * (peaks + ANSCOMBE).sqrt() - black
    y = (2 * (peaks * problem.y + ANSCOMBE).sqrt() - black) / span
    found = solve(replace(problem, y=y * problem.operator.observed(y)), 1 / span.flatten())

    def back(x: Tensor) -> Tensor:
        root = black + by_row(span, x) * x.relu()
        bias = 1.5**0.5 / (4 * root) - 11 / (8 * root**2) + 5 * 1.5**0.5 / (8 * root**3)
        return ((root.square() / 4 - 1 / 8 + bias) / by_row(peak, x)).clamp(0, 1)

    x, samples, deviation = found.x, found.samples, found.deviation
    if samples is not None and deviation is not None:
        samples, deviation = back(samples), (back(x + deviation) - back(x - deviation)) / 2
    return replace(found, x=back(x), samples=samples, deviation=deviation)


def settle_outliers(
    problem: Problem, x: Tensor, estimate: Callable[[Problem], Tensor]
) -> tuple[Tensor, Tensor]:
    """`find_outliers`, against estimates that were made without them.

    That brings back what x had only failed to follow, and shows those that the worst had hidden.
    """
    outliers, significant = find_outliers(problem, x)
    rows = numbers_of(outliers.flatten(1).any(1))
    for _ in range(MOST_ROUNDS):
        if len(rows) == 0:
            break
        part, earlier = problem.take(rows), outliers[rows]
        outliers[rows], significant[rows] = find_outliers(part, estimate(weighted(part, ~earlier)))
        changes = (outliers[rows] != earlier).flatten(1).sum(1)
        rows = rows[changes > SETTLED * earlier.flatten(1).sum(1)]
    return outliers, significant
