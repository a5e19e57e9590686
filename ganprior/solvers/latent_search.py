"""Search over the generator's input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from ganprior.objectives.data_terms import DataTerm, matched_loss
from ganprior.objectives.latent import LatentObjective, unpack
from ganprior.objectives.likelihoods import BINS, NOISES, Noise, find_noise
from ganprior.objectives.objective import for_each_row
from ganprior.objectives.penalties import Penalty, latent_norm_per_measurement
from ganprior.operators import LinearParametric, Parametric
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.search.bfgs import BFGS, TEXTBOOK
from ganprior.search.search import Search
from ganprior.solution import Solution
from ganprior.solvers.requirements import NotApplicable
from ganprior.solvers.solver import conclude


@dataclass(frozen=True)
class LatentSearch:
    """x = G(ẑ), where ẑ minimises data(G(z)) + penalty(z)."""

    data: DataTerm
    penalty: Penalty
    search: Search

    def __call__(self, problem: Problem) -> Solution:
        return _solve(LatentObjective(problem, self.data, self.penalty), self.search)


@dataclass(frozen=True)
class Descent:
    """The same, by a search whose optimiser is projected gradient descent.

    Args:
        step_size: η, in place of the search's own.
    """

    penalty: Penalty
    search: Search
    step_size: float | None = None
    data: DataTerm = matched_loss

    def __call__(self, problem: Problem) -> Solution:
        search = self.search
        if self.step_size is not None:
            search = search.by(partial(replace, step_size=self.step_size))
        return _solve(LatentObjective(problem, self.data, self.penalty), search)


@dataclass(frozen=True)
class Map:
    """The most probable z, α and noise level together.

    Args:
        noise: `gaussian`, `laplace`, or r, (B, N) → −log p(r), (B,).
        latent_density: z → log h(z), (B,). By default, the standard normal.
        hops: The most further searches for an image that is fitted almost exactly.
    """

    search: Search
    noise: str | Callable[[Tensor], Tensor] = "gaussian"
    latent_density: Callable[[Tensor], Tensor] | None = None
    hops: int = 0

    def __call__(self, problem: Problem) -> Solution:
        noise = find_noise(self.noise, problem)
        if isinstance(problem.operator, LinearParametric) and noise is not NOISES["gaussian"]:
            raise NotApplicable("α has a closed form only in Gaussian noise; use Parametric")
        objective = LatentObjective(problem, noise.data, self.penalty, logarithmic=True)
        search = self.search
        if noise is BINS and isinstance(search.schedule.optimiser, BFGS):
            # Inside the bins the objective is flat, so the shortcuts would stop anywhere.
            search = search.by(lambda _: TEXTBOOK)
        return _solve(objective, search, noise, self.hops)

    def penalty(self, z: Tensor, x: Tensor, problem: Problem) -> Tensor:
        if self.latent_density is None:
            return latent_norm_per_measurement(z, x, problem)
        log_density = for_each_row("latent_density", self.latent_density, z)
        return -2 * log_density / problem.measurement_count()


def _solve(
    objective: LatentObjective, search: Search, noise: Noise | None = None, hops: int = 0
) -> Solution:
    problem = objective.problem
    minimum = search.run(objective, noise.guess if noise else (), hops)

    def read(rows: Tensor) -> tuple[Tensor, ...]:
        z, x, alpha, known = unpack(problem.take(rows), minimum.point[rows])
        return z, x, alpha, noise.level(x, known) if noise else minimum.value[rows]

    z, x, alpha, level = in_passes(read, len(problem), problem.prior)
    blind = isinstance(problem.operator, Parametric)
    solution = conclude(problem.given(alpha), x, z, minimum)
    return replace(solution, alpha=alpha if blind else None, noise=level if noise else None)
