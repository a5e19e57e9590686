"""A user's function in the plainest form that it has, so that neither its scale nor its spelling
decides how `auto` treats it."""

from dataclasses import replace

import torch
from torch import Tensor

from ganprior.operators import Function, Identity, Linear, Mask, Weighted
from ganprior.operators.physics import Physics
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row, numbers_of
from ganprior.runtime.seeds import stream
from ganprior.solvers.phase_retrieval import as_fourier_magnitudes


def in_plain_form(problem: Problem) -> tuple[Problem, Tensor]:
    """The same problem with y divided by a unit, (B,), and that unit.

    An operator that takes local means gets a gain of 1. If it is then a `Mask` or the `Identity`,
    it becomes one, so that known pixels are kept.
    """
    if not _may_take_means(problem):
        return as_fourier_magnitudes(problem)
    gain, known, is_mask = _probed(problem)
    scaled = problem.weighted(by_row(1 / gain, problem.y)) if (gain != 1).any() else problem
    if is_mask.all():
        plain = Identity() if problem.operator.is_shared and known.all() else Mask(known)
        scaled = replace(scaled, y=scaled.y * known, operator=plain)
    return scaled, gain.abs().expand(len(problem))


def groups_of_one_form(problem: Problem) -> list[Tensor]:
    """The numbers of the rows whose own operators are masks, and of the others, if both occur."""
    if problem.operator.images and _may_take_means(problem):
        is_mask = _probed(problem)[2]
        if is_mask.any() and not is_mask.all():
            return [numbers_of(is_mask), numbers_of(~is_mask)]
    return []


def _may_take_means(problem: Problem) -> bool:
    is_opaque = isinstance(problem.operator, Function | Linear | Physics | Weighted)
    return is_opaque and problem.gives_images and problem.is_linear()


def _probed(problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
    """For each operator: its gain, the pixels that it only scales, and whether it is a mask."""
    operator, shape = problem.operator, problem.shape
    x = torch.rand(shape, generator=stream("mask")).to(problem.device) / 2 + 0.25
    x = x.expand(operator.images or 1, *shape)
    gain, takes_means = problem.gain_of_means()
    gain = gain.where(takes_means & ((gain - 1).abs() > 1e-4), 1)
    if problem.y.shape[1:] != shape:
        return gain, x < 0, torch.zeros_like(takes_means)
    measured = operator(x) / by_row(gain, x)
    known = (measured - x).abs() < 1e-5
    return gain, known, (known | (measured == 0)).flatten(1).all(1)
