"""`solve` on one image of any size, a tile at a time, under a prior that has no size of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ganprior.operators import Operator
from ganprior.priors import Prior
from ganprior.runtime.tiling import Progress, in_tiles
from ganprior.solution import Solution, Status
from ganprior.solvers.auto import Auto
from ganprior.solvers.solver import Solver
from ganprior.solving import solve


@dataclass(frozen=True)
class TiledSolver:
    """It serves one image, (1, C, H, W), and keeps how each of its tiles ended.

    Attributes:
        reports: The tiles' solutions so far, without their pixels.
    """

    prior: Prior
    solver: Solver
    seed: int
    progress: Progress
    reports: list[Solution] = field(default_factory=list)

    @property
    def uncertainty(self) -> bool:
        """Whether a tile's deviation follows its x, as further channels."""
        return isinstance(self.solver, Auto) and self.solver.samples > 0

    def solve(
        self, y: Tensor, operator: Operator, shape: Any = None, least_noise: float = 0
    ) -> Tensor:
        """x for one tile, on the CPU. Only `auto` estimates the noise, so only it has a floor."""
        solver = self.solver
        if isinstance(solver, Auto) and least_noise:
            solver = solver.with_options(least_noise=least_noise)
        solution = solve(y, operator, self.prior, solver, shape=shape, seed=self.seed)
        self.reports.append(replace(solution, x=torch.empty(0), samples=None, deviation=None))
        if solution.deviation is None:
            return solution.x.cpu()
        return torch.cat([solution.x, solution.deviation], 1).cpu()

    def as_certain(self, y: Tensor) -> Tensor:
        """y, laid out as `solve` gives a tile."""
        return torch.cat([y, torch.zeros_like(y)], 1) if self.uncertainty else y

    def __call__(self, y: Tensor, operator: Operator, **tiling: int) -> Solution:
        """For an operator that acts alike on every tile. `tiling` goes to `in_tiles`."""
        return self.each_tile(lambda tile: self.solve(tile, operator), y, **tiling)

    def each_tile(self, restore: Callable[[Tensor], Tensor], y: Tensor, **tiling: int) -> Solution:
        """With `restore`, which calls `solve`, in place of an operator."""
        size, progress = y.shape[2:], self.progress
        return self.conclude(
            in_tiles(lambda w: restore(y[..., *w]), size, progress=progress, **tiling)
        )

    def conclude(self, x: Tensor) -> Solution:
        """The whole image's solution: it has its tiles' worst status and their median noise."""
        tiles, statuses = self.reports, {tile.status[0] for tile in self.reports}
        worst_first = Status.DIVERGED, Status.MISFIT, Status.STEP_LIMIT
        noises = [tile.noise.cpu() for tile in tiles if tile.noise is not None]
        x, deviation = x.chunk(2, 1) if self.uncertainty else (x, None)
        return Solution(
            x=x,
            deviation=deviation,
            residual=torch.tensor([float(tile.residual) for tile in tiles]).norm()[None],
            steps=torch.tensor([max((int(tile.steps) for tile in tiles), default=0)]),
            status=(next((each for each in worst_first if each in statuses), Status.CONVERGED),),
            method=tiles[-1].method if tiles else ("unchanged",),
            noise=torch.cat(noises).median()[None] if noises else None,
        )
