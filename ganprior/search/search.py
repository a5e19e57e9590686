"""A whole search over z: its starts, its schedule and its precision."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ganprior.batching import images_per_search
from ganprior.objectives.latent import LatentObjective, pack
from ganprior.precision import has_bfloat16
from ganprior.priors.folding import folded
from ganprior.search.minimise import Minimum, Optimiser, Schedule, join, minimise
from ganprior.search.second_searches import hop, polish
from ganprior.search.starts import Starts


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

    def by(self, optimiser: Optimiser) -> Self:
        return replace(self, schedule=replace(self.schedule, optimiser=optimiser))

    def run(self, objective: LatentObjective, noise_guess: tuple[float, ...], hops: int) -> Minimum:
        problem = objective.problem
        rough = self.rough and has_bfloat16(problem.prior.device.type)
        dtype = torch.bfloat16 if rough else torch.float32
        quick = replace(problem, prior=folded(problem.prior, dtype))
        starts = pack(problem, self.starts(quick, self.count), noise_guess)
        quick = replace(quick, operator=problem.operator.for_search(dtype))

        def minimum_of(rows: Tensor) -> Minimum:
            part = replace(objective, problem=quick.take(rows))
            found = hop(part, minimise(part, starts[rows], self.schedule), hops)
            return polish(objective.take(rows), found, self.schedule) if rough else found

        size = images_per_search(problem.prior, starts.shape[1])
        return join(map(minimum_of, torch.arange(len(problem), device=starts.device).split(size)))
