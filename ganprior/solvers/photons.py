"""Photon noise, as Gaussian noise on weighted or transformed counts, which `auto` can solve."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from ganprior.problem import Problem
from ganprior.runtime.rows import by_row
from ganprior.solution import Solution

# Added to each mean count, so that a dark estimate cannot make one photon count without bound.
DARK_COUNT = 0.5
ANSCOMBE = 3 / 8


def even_weights(problem: Problem, x: Tensor) -> Tensor:
    """A count's variance is its mean, so dividing by √T(x) leaves noise of deviation 1."""
    return (problem.operator.smooth(x).relu() + DARK_COUNT).rsqrt()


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
