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

# The energy of neighbours' differences, over that of their sums. A random matrix gives 1.
SMOOTH = 0.15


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
    if not _may_take_means(problem):
        return as_fourier_magnitudes(problem)
    gain, known, is_mask = _probed(problem)
    scaled = problem.weighted(by_row(1 / gain, problem.y)) if (gain != 1).any() else problem
    if is_mask.all():
        plain = Identity() if problem.operator.is_shared and known.all() else Mask(known)
        scaled = replace(scaled, y=scaled.y * known, operator=plain)
    return scaled, gain.abs().expand(len(problem))


def groups_of_one_form(problem: Problem) -> list[Tensor]:
    """The rows whose own operators are masks or give flat images, and the rest, if both occur."""
    if not problem.operator.images:
        return []
    is_plainer = _probed(problem)[2] if _may_take_means(problem) else _is_flattened(problem)
    if is_plainer.all() or not is_plainer.any():
        return []
    return [numbers_of(is_plainer), numbers_of(~is_plainer)]


def unflattened(problem: Problem) -> Problem:
    """Where y is an image that was flattened, as it is by the matrix of a blur, it is one again.

    Only an image shows its noise and its spectrum.
    """
    if not _is_flattened(problem).all():
        return problem
    y = problem.y.reshape(-1, *problem.shape)
    return replace(problem, y=y, operator=Unflattened(problem.operator))


def _is_flattened(problem: Problem) -> Tensor:
    """For each operator, whether a smooth image stays smooth when y is given the shape of x."""
    y, shape = problem.y, problem.shape
    is_own = isinstance(problem.operator, Function | Linear | Matrix | Physics)
    is_flat = y.ndim < 4 and not y.is_complex() and y[0].numel() == math.prod(shape)
    if not (is_own and is_flat and len(shape) == 3):
        return torch.zeros(1, dtype=torch.bool)
    down, across = (torch.linspace(0, math.pi, side, device=y.device).cos() for side in shape[1:])
    wave = (down.outer(across) / 4).expand(problem.operator.images or 1, *shape)
    measured = (problem.forward(0.5 + wave) - problem.forward(0.5 - wave)).reshape(-1, *shape)
    a = torch.cat([measured[:, :, 1:].flatten(1), measured[..., 1:].flatten(1)], 1)
    b = torch.cat([measured[:, :, :-1].flatten(1), measured[..., :-1].flatten(1)], 1)
    both = (a != 0) & (b != 0)  # A mask leaves gaps.
    return energy((a - b) * both) < SMOOTH * energy((a + b) * both)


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
