"""Search over the generator's input."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ganprior.batching import images_per_search, in_passes
from ganprior.objectives.data_terms import DataTerm
from ganprior.objectives.latent import LatentObjective, pack, unpack
from ganprior.objectives.likelihoods import BINS, NOISES, Noise, find_noise
from ganprior.objectives.objective import for_each_row
from ganprior.objectives.penalties import Penalty, latent_norm_per_measurement
from ganprior.operators import LinearParametric, Parametric
from ganprior.precision import has_bfloat16
from ganprior.priors.folding import folded
from ganprior.problem import Problem
from ganprior.search.bfgs import BFGS, TEXTBOOK
from ganprior.search.minimise import Minimum, Schedule, join, minimise
from ganprior.search.projected_gradient import ProjectedGradient
from ganprior.search.second_searches import hop, polish
from ganprior.search.starts import Starts
from ganprior.solution import Solution
from ganprior.solvers.requirements import NotApplicable
from ganprior.solvers.solver import conclude


@dataclass(frozen=True)
class Search:
    """How an objective over z is minimised: from `count` starts an image, on a schedule.

    Args:
        rough: Whether networks and matrices run in bfloat16, where that is fast and exact enough.
    """

    starts: Starts
    count: int
    schedule: Schedule
    rough: bool = False


@dataclass(frozen=True)
class LatentSearch:
    """x = G(ẑ), where ẑ minimises data(G(z)) + penalty(z).

    Args:
        step_size: η, where the optimiser is projected gradient descent.
    """

    data: DataTerm
    penalty: Penalty
    search: Search
    step_size: float | None = None

    def __call__(self, problem: Problem) -> Solution:
        search = self.search
        if self.step_size is not None:
            assert isinstance(search.schedule.optimiser, ProjectedGradient)
            descent = replace(search.schedule.optimiser, step_size=self.step_size)
            search = replace(search, schedule=replace(search.schedule, optimiser=descent))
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
            schedule = replace(search.schedule, optimiser=TEXTBOOK)
            search = replace(search, schedule=schedule, rough=False)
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
    rough = search.rough and has_bfloat16(problem.prior.device.type)
    dtype = torch.bfloat16 if rough else torch.float32
    prior, operator = folded(problem.prior, dtype), problem.operator.for_search(dtype)
    quick = replace(problem, prior=prior, operator=operator)
    latents = search.starts(replace(problem, prior=prior), search.count)
    starts = pack(problem, latents, noise.guess if noise else ())
    size = images_per_search(problem.prior, starts.shape[1])

    def minimum_of(rows: Tensor) -> Minimum:
        part = replace(objective, problem=quick.take(rows))
        found = hop(part, minimise(part, starts[rows], search.schedule), hops)
        return polish(objective.take(rows), found, search.schedule) if rough else found

    minimum = join(map(minimum_of, torch.arange(len(problem), device=starts.device).split(size)))

    def read(rows: Tensor) -> tuple[Tensor, ...]:
        z, x, alpha, known = unpack(problem.take(rows), minimum.point[rows])
        return z, problem.prior(z), alpha, noise.level(x, known) if noise else minimum.value[rows]

    z, x, alpha, level = in_passes(read, len(problem), problem.prior)
    blind = isinstance(problem.operator, Parametric)
    solution = conclude(problem.given(alpha), x, z, minimum)
    return replace(solution, alpha=alpha if blind else None, noise=level if noise else None)
