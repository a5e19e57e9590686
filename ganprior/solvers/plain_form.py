"""A user's function in the plainest form that it has, so that neither its scale nor its spelling
decides how `auto` treats it."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ganprior.operators import Function, Identity, Linear, Mask, Matrix, Operator, Weighted
from ganprior.operators.physics import Physics
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row, energy, numbers_of
from ganprior.runtime.seeds import stream
from ganprior.solvers.phase_retrieval import as_fourier_magnitudes

# Of the differences between neighbours, over an image's own energy. White noise has 4.
SMOOTH = 0.5


@dataclass(frozen=True, eq=False)
class Unflattened(Operator):
    """y = T(x), in the shape of x."""

    inner: Operator

    by_row = ("inner",)

    def __call__(self, x: Tensor) -> Tensor:
        return self.inner(x).reshape(x.shape)

    def prepared(self, dtype: torch.dtype = torch.float32) -> Operator:
        return replace(self, inner=self.inner.prepared(dtype))


def in_plain_form(problem: Problem) -> tuple[Problem, Tensor]:
    """The same problem with y divided by a unit, (B,), and that unit.

    An operator that takes local means gets a gain of 1. If it is then a `Mask` or the `Identity`,
    it becomes one, so that known pixels are kept.
    """
    problem = _with_images_for_rows(problem)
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


def _with_images_for_rows(problem: Problem) -> Problem:
    """Where y is an image that was flattened, as it is by the matrix of a blur, it is one again.

    Only an image shows its noise and its spectrum.
    """
    y, shape = problem.y, problem.shape
    is_own = isinstance(problem.operator, Function | Linear | Matrix | Physics)
    if not is_own or y.ndim == 4 or y.is_complex() or y[0].numel() != math.prod(shape):
        return problem
    if len(shape) != 3 or min(shape[1:]) < 2:
        return problem
    down, across = (torch.linspace(0, math.pi, side, device=y.device).cos() for side in shape[1:])
    wave = (down.outer(across) / 4).expand(problem.operator.images or 1, *shape)
    measured = (problem.forward(0.5 + wave) - problem.forward(0.5 - wave)).reshape(-1, *shape)
    steps = sum(energy(measured.diff(dim=axis)) for axis in (2, 3))
    if not (steps < SMOOTH * energy(measured)).all():
        return problem
    return replace(problem, y=y.reshape(-1, *shape), operator=Unflattened(problem.operator))


def _may_take_means(problem: Problem) -> bool:
    is_opaque = isinstance(problem.operator, Function | Linear | Physics | Unflattened | Weighted)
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
