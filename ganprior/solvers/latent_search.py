"""Search over the generator's input."""

from dataclasses import dataclass

from ganprior.batching import generate, images_per_search
from ganprior.objectives.data_terms import DataTerm
from ganprior.objectives.latent import LatentObjective
from ganprior.objectives.penalties import Penalty
from ganprior.problem import Problem
from ganprior.search.minimise import Schedule, join, minimise
from ganprior.search.starts import Starts
from ganprior.solution import Solution
from ganprior.solvers.solver import conclude


@dataclass(frozen=True)
class Search:
    """How an objective over z is minimised: from `count` starts an image, on a schedule."""

    starts: Starts
    count: int
    schedule: Schedule


@dataclass(frozen=True)
class LatentSearch:
    """x = G(ẑ), where ẑ minimises data(G(z)) + penalty(z)."""

    data: DataTerm
    penalty: Penalty
    search: Search

    def __call__(self, problem: Problem) -> Solution:
        prior, search = problem.prior, self.search
        size = images_per_search(prior, search.count)
        starts = search.starts(problem, search.count).split(size)
        minimum = join(
            minimise(LatentObjective(part, self.data, self.penalty), z, search.schedule)
            for part, z in zip(problem.split(size), starts, strict=True)
        )
        return conclude(problem, generate(prior, minimum.point), minimum.point, minimum)
