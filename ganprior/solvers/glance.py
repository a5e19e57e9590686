"""A few steps over z in place of `map`'s whole search, where a denoiser needs no better start."""

from typing import Any

from ganprior.operators import Parametric, Quantiser
from ganprior.priors import Gaussian, Prior
from ganprior.problem import Problem
from ganprior.runtime.rows import numbers_of
from ganprior.solution import Solution
from ganprior.solvers.latent import Map

# The objective is log‖r‖². On a real image it soon falls more slowly than this. On one that the
# generator can make, it goes on falling, and so does the search.
GLANCE: dict[str, Any] = {"interval": 4, "tolerance": 0.15, "survivors": ()}
# Real digits seldom leave less than this relative residual, given so many measurements a latent.
NEAR, OVERSAMPLING = 0.08, 4


def is_enough(problem: Problem, prior: Prior) -> bool:
    """Whether the prior has all that `auto` uses, and the likelihood is convex."""
    has_networks = prior.generator is not None and prior.denoiser is not None
    is_plain = not isinstance(problem.operator, Parametric | Quantiser)
    return (
        has_networks and isinstance(prior.gaussian, Gaussian) and is_plain and problem.is_linear()
    )


def outline(problem: Problem, prior: Prior) -> Solution:
    """G(z) after a glance. A near miss gets the whole search, if G has minima to stall in."""
    search = prior.tuning.searches["fast"]
    found = Map(search=search.changed(**GLANCE)).run(problem, prior)
    if search.restarts == 1:
        return found
    assert found.z is not None
    is_near = problem.relative_residual(prior.generate(found.z)) < NEAR
    rows = numbers_of(is_near & (problem.measurement_count() >= OVERSAMPLING * prior.latent_dim))
    return found.with_rows(rows, Map().run(problem.take(rows), prior)) if len(rows) else found
