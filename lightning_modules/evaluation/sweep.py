"""Choosing λ, and any other option that has a list of values, on validation images."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ganprior.errors import NotApplicable
from lightning_modules.data import HeldOut
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.metrics import PSNR_CAP, all_metrics
from lightning_modules.evaluation.sharded import ShardedModule
from lightning_modules.evaluation.sources import Sources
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
    return grid, _by_each_rule(grid, trials[best()], try_lambdas)


def sweep_grid(
    try_values: Callable[[list[float]], list[Trial]], values: list[float]
) -> tuple[list[Trial], dict[Rule, Trial]]:
    """As `sweep_lambda`, over given values in rising order. Among equals the smallest wins."""
    grid = try_values(values)
    return grid, _by_each_rule(grid, min(grid, key=lambda trial: trial.mse), try_values)


def _by_each_rule(
    grid: list[Trial], best: Trial, try_values: Callable[[list[float]], list[Trial]]
) -> dict[Rule, Trial]:
    favourites = torch.tensor([trial.errors for trial in grid]).argmin(0).tolist()
    mean = fmean(grid[index].value for index in favourites)
    counts = all(isinstance(trial.value, int) for trial in grid)
    rounded = round(mean) if counts else float(f"{mean:.3g}")
    return {"best-mean": best, "mean-of-best": try_values([rounded])[0]}


class SweepModule(ShardedModule[tuple[Task, str], list[Sweep]]):
    """Sweeps each solver's options on each task. A solver that does not apply has no sweep.

    The sweeps are nested: each value of an option is judged with the later options, and λ, at the
    `rule`'s choice for that value.
    """

    title = "Sweeping"

    def __init__(
        self, experiment: Experiment, validations: Mapping[Task, HeldOut], rule: Rule
    ) -> None:
        jobs = [(task, solver) for task in experiment.tasks for solver in task.solvers]
        super().__init__(
            experiment, validations, [j for j in jobs if experiment.swept_options(j[1])]
        )
        self.rule = rule

    def inputs(self, job: tuple[Task, str], sources: Sources) -> object:
        solution = sources.solution(self.experiment, *job, self.held_out[job[0]])
        return solution, list(self.experiment.methods[job[1]].grids.items()), self.rule

    def work(self, job: tuple[Task, str]) -> list[tuple]:
        (task, solver), experiment = job, self.experiment
        truth, y, operator = experiment.measure(task, self.held_out[task].part(slice(None)))
        options, grids = experiment.swept_options(solver), experiment.methods[solver].grids

        def try_values(fixed: tuple[float, ...], values: list[float]) -> list[Trial]:
            """Of the option after those that are `fixed`."""
            option = options[len(fixed)]
            chosen: dict[str, Any] = dict(zip(options, fixed, strict=False))
            if option != options[-1]:
                inner = ((value, sweeps((*fixed, value))[0]) for value in values)
                return [sweep.chosen[self.rule]._replace(value=value) for value, sweep in inner]
            shape = truth.shape[1:]
            if option == "lam":  # Each row may have its own, so they are one batch.
                rows = torch.arange(len(y), device=y.device).repeat(len(values))
                lam = torch.tensor(values).repeat_interleave(len(y))
                given = y[rows], operator.take(rows), shape
                solution = experiment.solve(task, solver, *given, **chosen, lam=lam)
                estimates = list(solution.x.split(len(y)))
            else:
                solve = partial(experiment.solve, task, solver, y, operator, shape, **chosen)
                estimates = [solve(**{option: value}).x for value in values]
            pairs = zip(values, (operator.aligned(x, truth) for x in estimates), strict=True)
            return [_trial(value, task.scored(x), task.scored(truth)) for value, x in pairs]

        @cache
        def sweeps(fixed: tuple[float, ...]) -> list[Sweep]:
            """Of each option after those that are `fixed`."""
            option, tried = options[len(fixed)], partial(try_values, fixed)
            if option == "lam" and option not in grids:
                centre = experiment.default_lambda(solver)
                assert centre is not None
                found = sweep_lambda(tried, centre, STEPS if self.prior.image_shape else FINE_STEPS)
            else:
                values = grids[option]
                found = sweep_grid(tried, [*map(float, values)] if option == "lam" else values)
            sweep = Sweep(task, solver, *found, option)
            chosen = *fixed, sweep.chosen[self.rule].value
            return [sweep, *(sweeps(chosen) if option != options[-1] else [])]

        try:
            found = sweeps(())
        except NotApplicable:
            return []
        return [
            ([*map(tuple, grid)], {rule: tuple(trial) for rule, trial in chosen.items()}, option)
            for _, _, grid, chosen, option in found
        ]

    def read(self, job: tuple[Task, str], record: list[tuple]) -> list[Sweep]:
        return [
            Sweep(
                *job, [Trial(*t) for t in grid], {r: Trial(*t) for r, t in chosen.items()}, option
            )
            for grid, chosen, option in record
        ]


def _trial(value: float, estimate: Tensor, truth: Tensor) -> Trial:
    psnr, ssim, errors = all_metrics(estimate, truth)
    return Trial(value, fmean(psnr), fmean(ssim), errors)
