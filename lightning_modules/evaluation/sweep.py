"""Choosing λ on validation images."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from ganprior.errors import NotApplicable
from lightning_modules.data import HeldOut
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.metrics import PSNR_CAP, all_metrics
from lightning_modules.evaluation.sharded import ShardedModule
from lightning_modules.evaluation.tasks import Task
from lightning_modules.settings import Rule

# Powers of ten times the solver's default. Most curves are flat on the low side.
DECADES = -2, -1, 0, 1, 2, 3
EXTENSIONS = 2
# In decades, on each side of the best λ so far. Photographs have enough pixels to tell finer steps.
STEPS, FINE_STEPS = (0.5,), (0.5, 0.25, 0.125)


class Trial(NamedTuple):
    """One value on the validation images: mean PSNR and SSIM, and each image's squared error."""

    value: float
    psnr: float
    ssim: float
    errors: Sequence[float]

    @property
    def mse(self) -> float:
        return fmean(self.errors)

    @property
    def pooled_psnr(self) -> float:
        """That of the mean squared error. Unlike the mean PSNR, it peaks where `best-mean` is."""
        return min(PSNR_CAP, -10 * math.log10(self.mse)) if self.mse else PSNR_CAP


class Sweep(NamedTuple):
    """The values that were tried for one `option` of a solver."""

    task: Task
    solver: str
    grid: Sequence[Trial]
    chosen: dict[Rule, Trial]
    option: str = "lam"


def sweep_lambda(
    try_lambdas: Callable[[list[float]], list[Trial]], centre: float, steps: Sequence[float] = STEPS
) -> tuple[list[Trial], dict[Rule, Trial]]:
    """The grid, and the choice of each rule.

    The grid is in decades. It grows by two while its best λ lies at an end, and then gets each of
    the `steps` on each side of the best.
    """
    trials: dict[float, Trial] = {}

    def try_decades(*decades: float) -> None:
        lambdas = [float(f"{centre * 10**decade:.3g}") for decade in decades]
        trials.update(zip(decades, try_lambdas(lambdas), strict=True))

    def best() -> float:
        # Among equals the one nearest the default wins, so a plateau does not extend the grid.
        return min(trials, key=lambda decade: (trials[decade].mse, abs(decade)))

    try_decades(*DECADES)
    for _ in range(EXTENSIONS):
        if outwards := (best() == max(trials)) - (best() == min(trials)):
            try_decades(best() + outwards, best() + 2 * outwards)
    for step in steps:
        try_decades(best() - step, best() + step)
    grid = [trials[decade] for decade in sorted(trials)]
    favourites = torch.tensor([trial.errors for trial in grid]).argmin(0).tolist()
    mean_of_best = float(f"{fmean(grid[index].value for index in favourites):.3g}")
    return grid, {"best-mean": trials[best()], "mean-of-best": try_lambdas([mean_of_best])[0]}


class SweepModule(ShardedModule[tuple[Task, str], Sweep | None]):
    """Sweeps λ for each task and each solver that has one. None means that it does not apply."""

    title = "Sweeping λ"

    def __init__(self, experiment: Experiment, validations: Mapping[Task, HeldOut]) -> None:
        jobs = [
            (task, solver) for task in experiment.tasks for solver in experiment.tuned_solvers(task)
        ]
        super().__init__(experiment, validations, jobs)

    def work(self, job: tuple[Task, str]) -> tuple | None:
        task, solver = job
        truth, y, operator = self.experiment.measure(task, self.held_out[task].part(slice(None)))

        def try_lambdas(lambdas: list[float]) -> list[Trial]:
            rows = torch.arange(len(y), device=y.device).repeat(len(lambdas))
            lam = torch.tensor(lambdas).repeat_interleave(len(y))
            given = y[rows], operator.take(rows), truth.shape[1:]
            estimates = task.scored(self.experiment.solve(task, solver, *given, lam=lam).x)
            pairs = zip(lambdas, estimates.split(len(y)), strict=True)
            return [_trial(lam, estimate, task.scored(truth)) for lam, estimate in pairs]

        centre = self.experiment.default_lambda(solver)
        assert centre is not None
        steps = STEPS if self.prior.image_shape else FINE_STEPS
        try:
            grid, chosen = sweep_lambda(try_lambdas, centre, steps)
        except NotApplicable:
            return None
        return list(map(tuple, grid)), {rule: tuple(trial) for rule, trial in chosen.items()}

    def read(self, job: tuple[Task, str], record: tuple | None) -> Sweep | None:
        if record is None:
            return None
        grid, chosen = record
        return Sweep(
            *job, [Trial(*t) for t in grid], {rule: Trial(*t) for rule, t in chosen.items()}
        )


def _trial(lam: float, estimate: Tensor, truth: Tensor) -> Trial:
    psnr, ssim, errors = all_metrics(estimate, truth)
    return Trial(lam, fmean(psnr), fmean(ssim), errors)
