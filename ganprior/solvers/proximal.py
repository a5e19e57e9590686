"""The proximal data step of a linear T: the x that minimises ‖y − Tx‖² + ρ‖x − v‖².

That is x = v + Tᵀ(K + ρI)⁻¹(y − Tv), for K = TTᵀ. The inverse is exact where K is diagonal, a
convolution, or small enough to factorise. Elsewhere it is found by conjugate gradients.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from ganprior.objectives.latent import Objective
from ganprior.optim.conjugate_gradient import ConjugateGradient, LinearMap
from ganprior.optim.minimise import minimise
from ganprior.posterior.conditioning import MOST_FACTORISED, factorised
from ganprior.problem import Problem
from ganprior.runtime.rows import flat, pull_back
from ganprior.runtime.seeds import stream
from ganprior.tuning import Schedule

# A form of K must match on a random probe within this share, which is far above rounding.
MATCH = 1e-4
# Against K's typical gain. With a smaller ρ, rounding would pass for a measurement.
LEAST_RIDGE = 1e-6
# For each data step to come, so many measurements can be factorised in the time that it saves.
FACTORISED_PER_STEP = 20
# The value is quadratic in the error, so this leaves a thousandth. The limit is deepinv's.
SCHEDULE = Schedule(steps=50, interval=2, tolerance=1e-6)


class Diagonalised(NamedTuple):
    """Ku = back(gains · forth(u)), on flat rows."""

    gains: Tensor
    forth: LinearMap = lambda u: u
    back: LinearMap = lambda u: u

    def times(self, u: Tensor) -> Tensor:
        return self.back(self.gains * self.forth(u))

    def solve(self, r: Tensor, ridge: Tensor) -> Tensor:
        return self.back(self.forth(r) / (self.gains + ridge))


def proximal_step(problem: Problem, uses: int = 1) -> Callable[[Tensor, Tensor], Tensor]:
    """(v, ρ) ↦ x, for images v and ρ of shape (B,).

    Args:
        uses: How often it will be called.
    """
    first = torch.zeros(1, dtype=torch.long, device=problem.device)
    distinct = problem.take(first) if problem.operator.is_shared else problem
    rows, count = flat(distinct.y).shape
    probe = torch.randn(count, generator=stream("gram")).to(problem.device).repeat(rows, 1)
    exact = _gram_times(distinct, probe)
    size = exact.norm(dim=1)
    solve: Callable[[Tensor, Tensor], Tensor] = partial(_iterated, problem)
    for form in _candidates(distinct, uses, exact[0] != 0):
        if ((form.times(probe) - exact).norm(dim=1) <= MATCH * size).all():
            solve = form.solve
            break

    def step(v: Tensor, ridge: Tensor) -> Tensor:
        ridge = ridge.maximum(LEAST_RIDGE * size / count**0.5)
        with torch.enable_grad():  # Tᵀ goes back through this pass of T, and needs none of its own.
            residual = problem.residual(point := v.detach().requires_grad_())
        return v - pull_back(residual, point, solve(residual.detach(), ridge[:, None]))

    return step


def _candidates(problem: Problem, uses: int, responsive: Tensor) -> Iterator[Diagonalised]:
    """Forms that K may have, the cheapest first."""
    y, count = problem.y, flat(problem.y).shape[1]
    # A mask, an average over blocks, or orthogonal rows.
    yield Diagonalised(_gram_times(problem, torch.ones_like(flat(y))))
    if problem.gives_images:  # A circular blur, with or without subsampling.

        def spectrum(u: Tensor) -> Tensor:
            return rfft2(u.unflatten(1, y.shape[1:])).flatten(1)

        def image(u: Tensor) -> Tensor:
            return irfft2(u.unflatten(1, (*y.shape[1:3], -1)), y.shape[2:]).flatten(1)

        impulse = torch.zeros_like(y)
        impulse[..., 0, 0] = 1
        yield Diagonalised(
            spectrum(_gram_times(problem, flat(impulse))).real.relu(), spectrum, image
        )
    if problem.operator.is_shared and count <= min(FACTORISED_PER_STEP * uses, MOST_FACTORISED):
        gains, basis = factorised(problem, y.new_zeros((), dtype=torch.long), responsive)
        yield Diagonalised(gains.relu(), lambda u: u @ basis, lambda u: u @ basis.T)


def _iterated(problem: Problem, r: Tensor, ridge: Tensor) -> Tensor:
    # Rows leave the loop as they converge, so ρ travels with them, as the problem's λ.
    optimiser = ConjugateGradient(
        lambda part, w: _gram_times(part, w) + part.lam[:, None] * w, lambda _: r
    )
    system = Objective(replace(problem, lam=ridge[:, 0]))
    found = minimise(system, optimiser, torch.zeros_like(r)[:, None], SCHEDULE)
    return found.point.where(found.value.isfinite()[:, None], torch.nan)


def _gram_times(problem: Problem, u: Tensor) -> Tensor:
    return problem.forward(problem.adjoint(u))
