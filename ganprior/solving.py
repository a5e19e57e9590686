"""`solve`, `project`, and a solver in the form that deepinv calls."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from ganprior.operators import Identity
from ganprior.priors.prior import Prior, as_prior
from ganprior.problem import Problem, as_numbers
from ganprior.runtime.rows import without_numpy_scalars
from ganprior.solution import Solution
from ganprior.solvers.latent import LatentSearch
from ganprior.solvers.presets import find_solver
from ganprior.solvers.solver import Solver, search_mode


def solve(
    y: Tensor,
    operator: Callable[[Tensor], Tensor],
    prior: Prior | tuple[Prior, Prior],
    solver: str | Solver | Callable[..., Any] = "auto",
    *,
    shape: Sequence[int] | None = None,
    seed: int = 0,
    **options: Any,
) -> Solution:
    """Recover x from y = T(x) + noise, on the prior's device.

    Args:
        y: The measurements, (B, ...).
        operator: T: an `Operator`, or any differentiable function of images, (B, C, H, W).
        prior: With a pair of them, x holds pairs of images, (B, 2, C, H, W).
        solver: A name in `SOLVERS`, a `Solver`, or a function of `(y, operator, prior)`.
        shape: (C, H, W), if neither the prior, the operator nor y settles it.
        seed: Fixes the starting points.
        options: Each replaces a field of the solver, such as `lam`, `steps` or `samples`. With a
            name, `search` chooses `fast`, `thorough`, or `paper` for the authors' schedule.
    """
    prior = as_prior(prior)
    chosen = find_solver(solver, prior, **without_numpy_scalars(options))
    if getattr(chosen, "noise", None) == "poisson":  # Counts often come as integers.
        y = 1.0 * as_numbers("y", y, None)
    with search_mode():
        return chosen(Problem.of(y, operator, prior, shape, seed), prior)


def project(x: Tensor, prior: Prior, *, thorough: bool = True, seed: int = 0) -> Solution:
    """The nearest images to x, (B, C, H, W), that the generator can make: min over z of ‖x − G(z)‖.

    Args:
        thorough: Whether to search several times longer than a solver does, so that the result
            bounds what any solver can reach within the generator's range.
    """
    nearest = LatentSearch(search="thorough" if thorough else "fast")
    return solve(x, Identity(), prior, nearest, seed=seed)


class Reconstructor(nn.Module):
    """`model(y, physics)` → images. `solver` and `options` are those of `solve`."""

    def __init__(self, prior: Prior, solver: str | Solver = "auto", **options: Any) -> None:
        super().__init__()
        self.prior, self.solver, self.options = prior, solver, options

    def forward(self, y: Tensor, physics: nn.Module, **_: Any) -> Tensor:
        return solve(y, physics, self.prior, self.solver, **self.options).x.to(y.device)
