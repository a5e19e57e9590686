"""`solve` and `project`."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ganprior.errors import InputError
from ganprior.objectives.data_terms import squared_error
from ganprior.objectives.penalties import no_penalty
from ganprior.operators import Identity, Operator
from ganprior.posing import as_prior, pose, search_mode
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.batching import images_per_search
from ganprior.solution import Solution
from ganprior.solvers.latent_search import LatentSearch
from ganprior.solvers.presets import find_preset
from ganprior.solvers.scales import scale_of
from ganprior.solvers.solver import Solver


def solve(
    y: Tensor,
    operator: Callable[[Tensor], Tensor],
    prior: Prior | tuple[Prior, Prior],
    solver: str = "auto",
    *,
    lam: float | Tensor | None = None,
    search: str = "fast",
    seed: int = 0,
    **options: Any,
) -> Solution:
    """Recover x from y = T(x) + noise, on the prior's device.

    Args:
        y: The measurements, (B, ...).
        operator: T: an `Operator`, or any differentiable function of images, (B, C, H, W).
        prior: From `load_prior`. With a pair of them, x holds pairs of images, (B, 2, C, H, W).
        solver: One of `SOLVERS`.
        lam: λ, a number or one for each image, (B,). By default, the solver's own.
        search: `fast`, `thorough`, or `paper` for the authors' schedule. The objective is the same.
        seed: Fixes the starting points.
        options: The solver's own, such as `noise="laplace"` for `map`.
    """
    prior = as_prior(prior)
    many_minima = isinstance(operator, Operator) and operator.many_minima
    preset = find_preset(solver, prior, search, many_minima)
    if lam is not None and preset.lam is None:
        raise InputError(f"the solver {solver} has no λ to set")
    with search_mode(prior.device):
        problem = pose(y, operator, prior, (preset.lam or 0.0) if lam is None else lam, seed)
        preset.require(problem)
        return _in_batches(preset.solver(search, **options), problem, preset.batches)


def project(x: Tensor, prior: Prior, *, thorough: bool = True, seed: int = 0) -> Solution:
    """The nearest images to x, (B, C, H, W), that the generator can make.

    Args:
        thorough: Whether to search several times longer than a solver does, so that the result
            bounds what any solver can reach within the generator's range.
    """
    prior = as_prior(prior)
    scale = scale_of(prior)
    nearest = LatentSearch(squared_error, no_penalty, scale.thorough if thorough else scale.fast)
    with search_mode(prior.device):
        return _in_batches(nearest, pose(x, Identity(), prior, 0.0, seed))


def _in_batches(solver: Solver, problem: Problem, together: int = 1) -> Solution:
    """So that beyond one batch, memory grows only by the solution."""
    size = together * images_per_search(problem.prior, copies=3)
    if len(problem) <= size:
        return solver(problem)
    return Solution.join(map(solver, problem.split(size)), len(problem))
