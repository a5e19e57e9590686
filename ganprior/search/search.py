"""A whole search over z: its starts, its schedule and its precision."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from ganprior.objectives.latent import LatentObjective, pack
from ganprior.operators.prepared import prepared
from ganprior.precision import has_bfloat16
from ganprior.priors.folding import folded
from ganprior.problem import Problem
from ganprior.runtime.batching import images_per_search
from ganprior.runtime.rows import in_groups, numbers_of
from ganprior.search.encoding import encodable
from ganprior.search.minimise import Minimum, Optimiser, Schedule, join, minimise
from ganprior.search.second_searches import hop, polish
from ganprior.search.starts import Starts


@dataclass(frozen=True)
class Search:
    """How an objective over z is minimised: from `count` starts an image, on a schedule.

    Args:
        rough: Whether networks and matrices run in bfloat16, where that is fast and exact enough.
        fallback: For the rows that the encoder cannot start, if `starts` needs it.
    """

    starts: Starts
    count: int
    schedule: Schedule
    rough: bool = False
    fallback: "Search | None" = None

    def by(self, change: Callable[[Any], Optimiser]) -> Self:
        """In full precision, and with a changed optimiser."""
        schedule = replace(self.schedule, optimiser=change(self.schedule.optimiser))
        fallback = self.fallback and self.fallback.by(change)
        return replace(self, schedule=schedule, rough=False, fallback=fallback)

    def loosened(self, factor: float) -> Self:
        """With that many times the tolerance."""
        schedule = replace(self.schedule, tolerance=factor * self.schedule.tolerance)
        fallback = self.fallback and self.fallback.loosened(factor)
        return replace(self, schedule=schedule, fallback=fallback)

    def run(self, objective: LatentObjective, noise_guess: tuple[float, ...], hops: int) -> Minimum:
        def run(search: Search, rows: Tensor) -> Minimum:
            return search._run(objective.take(rows), noise_guess, hops)

        if self.fallback is None:
            return self._run(objective, noise_guess, hops)
        usual = encodable(self._folded(objective.problem))
        groups = (self, usual), (self.fallback, ~usual)
        return in_groups((partial(run, search), numbers_of(chosen)) for search, chosen in groups)

    def _dtype(self, problem: Problem) -> torch.dtype:
        rough = self.rough and has_bfloat16(problem.prior.device.type)
        return torch.bfloat16 if rough else torch.float32

    def _folded(self, problem: Problem) -> Problem:
        return replace(problem, prior=folded(problem.prior, self._dtype(problem)))

    def _run(
        self, objective: LatentObjective, noise_guess: tuple[float, ...], hops: int
    ) -> Minimum:
        problem = objective.problem
        quick, dtype = self._folded(problem), self._dtype(problem)
        starts = pack(problem, self.starts(quick, self.count), noise_guess)
        quick = replace(quick, operator=prepared(problem.operator, dtype))

        def minimum_of(rows: Tensor) -> Minimum:
            part = replace(objective, problem=quick.take(rows))
            found = hop(part, minimise(part, starts[rows], self.schedule), hops)
            exact = dtype == torch.float32
            return found if exact else polish(objective.take(rows), found, self.schedule)

        size = images_per_search(problem.prior, starts.shape[1])
        return join(map(minimum_of, torch.arange(len(problem), device=starts.device).split(size)))
