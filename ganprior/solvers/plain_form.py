"""A user's function in the plainest form that it has, so that neither its scale nor its spelling
decides how `auto` treats it."""

from dataclasses import replace

import torch
from torch import Tensor

from ganprior.operators import Function, Identity, Linear, Mask, Weighted
from ganprior.operators.physics import Physics
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row, mostly_equal
from ganprior.runtime.seeds import stream
from ganprior.solvers.noise_models import weighted
from ganprior.solvers.phase_retrieval import as_fourier_magnitudes


def in_plain_form(problem: Problem) -> tuple[Problem, Tensor]:
    """The same problem with y divided by a unit, (B,), and that unit.

    An operator that takes local means gets a gain of 1. If it is then a `Mask` or the `Identity`,
    it becomes one, so that known pixels are kept.
    """
    operator, shape, y = problem.operator, problem.shape, problem.y
    unit = torch.ones_like(problem.lam)
    is_opaque = isinstance(operator, Function | Linear | Physics | Weighted)
    if not (is_opaque and y.ndim == 4 and y.is_floating_point() and problem.is_linear()):
        return as_fourier_magnitudes(problem)
    x = torch.rand(shape, generator=stream("mask")).to(y.device) / 2 + 0.25
    x = x.expand(operator.images or 1, *shape)
    gain, is_even = mostly_equal(operator(torch.ones_like(x)).flatten(1))
    gain = gain.where(is_even & ((gain - 1).abs() > 1e-4), 1)
    if (gain != 1).any():
        problem, unit = weighted(problem, by_row(1 / gain, y)), gain.abs().expand_as(unit)
    if y.shape[1:] != shape:
        return problem, unit
    measured = problem.operator(x)
    known = (measured - x).abs() < 1e-5
    if not (known | (measured == 0)).all():
        return problem, unit
    plain = Identity() if operator.is_shared and known.all() else Mask(known)
    return replace(problem, y=problem.y * known, operator=plain), unit
