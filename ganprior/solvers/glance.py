"""A few steps over z in place of `map`'s whole search, where a denoiser needs no better start."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ganprior.operators import Identity, Parametric
from ganprior.posterior.model import Posterior
from ganprior.posterior.saved_noise import noise_in
from ganprior.priors import Gaussian, Prior
from ganprior.problem import Problem
from ganprior.runtime.rows import in_groups, numbers_of
from ganprior.solution import Solution
from ganprior.solvers.latent import Map

# The objective is log‖r‖². Real images fall more slowly than this after about 20 steps. For 19 in
# 20 planted digits it goes on falling, and so does the search.
GLANCE: dict[str, Any] = {"interval": 4, "tolerance": 0.15, "survivors": ()}
# Real digits seldom leave less than this relative residual, given so many measurements a latent.
NEAR, OVERSAMPLING = 0.08, 4
# Under more white noise than this, G(z) is never taken for the image, so the encoder's z will do.
FAINT_NOISE = 0.03
# Any first step meets this tolerance. `steps` stays, since it is the length of the history.
ONE_STEP: dict[str, Any] = {"restarts": 1, "interval": 1, "tolerance": 1e3, "stop_early": True}


def is_enough(problem: Problem, prior: Prior) -> bool:
    """Whether the prior has all that `auto` uses, and the likelihood is convex."""
    has_parts = prior.generator is not None and isinstance(prior.gaussian, Gaussian)
    is_known = not isinstance(problem.operator, Parametric)
    return has_parts and is_known and Posterior.of(problem, prior, None).is_easy


def outline(problem: Problem, prior: Prior, whole: Map) -> Solution:
    """G(z) after a glance. A near miss gets the `whole` search, if G has minima to stall in."""
    search = whole.plan(problem, prior)
    is_noisy = torch.zeros_like(problem.lam, dtype=torch.bool)
    if isinstance(problem.operator, Identity):
        is_noisy = noise_in(problem.y).flatten() > FAINT_NOISE

    def shortened(changes: dict[str, Any], rows: Tensor) -> Solution:
        return replace(whole, search=search.changed(**changes)).run(problem.take(rows), prior)

    groups = (ONE_STEP, is_noisy), (GLANCE, ~is_noisy)
    found = in_groups((partial(shortened, c), numbers_of(rows)) for c, rows in groups)
    if search.restarts == 1:
        return found
    assert found.z is not None
    is_near = problem.relative_residual(prior.generate(found.z)) < NEAR
    rows = numbers_of(is_near & (problem.measurement_count() >= OVERSAMPLING * prior.latent_dim))
    return found.with_rows(rows, whole.run(problem.take(rows), prior)) if len(rows) else found
