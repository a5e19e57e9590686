"""A whole evaluation: the sweeps, then the scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean
from typing import Any

import torch
from jsonargparse import Namespace
from lightning import Trainer

from ganprior.theory import Diagnosis
from lightning_modules.evaluation.diagnostics import DiagnosticsModule
from lightning_modules.evaluation.entries import Entry
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.images import TestSet
from lightning_modules.evaluation.merging import merged
from lightning_modules.evaluation.methods import PROJECTION
from lightning_modules.evaluation.metrics import DEFAULT_METRICS, Metric
from lightning_modules.evaluation.plan import Plan
from lightning_modules.evaluation.projection import ProjectionModule
from lightning_modules.evaluation.scoring import ScoringModule
from lightning_modules.evaluation.sharded import ShardedModule
from lightning_modules.evaluation.sources import Sources
from lightning_modules.evaluation.store import Store
from lightning_modules.evaluation.sweep import Sweep, SweepModule
from lightning_modules.evaluation.tasks import Task
from lightning_modules.evaluation.uncertainty import Uncertainty, UncertaintyModule


@dataclass(frozen=True, eq=False)
class Results:
    """What the reports are made from.

    Attributes:
        experiments: One for each prior, under the first seed. Each has its own tasks.
        leaderboards: For each task, an entry for each solver and any projection, best first.
        metrics: Those that the config names. Every score has them, and the `STANDARD` ones.
    """

    experiments: Sequence[Experiment]
    tests: Mapping[Task, TestSet]
    sweeps: Sequence[Sweep]
    leaderboards: dict[Task, list[Entry]]
    diagnoses: dict[Task, Diagnosis]
    uncertainties: dict[Task, Uncertainty]
    metrics: Mapping[str, Metric] = field(default_factory=lambda: DEFAULT_METRICS)

    @property
    def tasks(self) -> list[Task]:
        return [task for experiment in self.experiments for task in experiment.tasks]

    @property
    def solvers(self) -> list[str]:
        return list(dict.fromkeys(solver for task in self.tasks for solver in task.solvers))

    @property
    def columns(self) -> list[str]:
        """The solvers, and then the projection if any task has one."""
        return self.solvers + [PROJECTION] * any(e.solver == PROJECTION for e in self.entries)

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(score.seed for entry in self.entries for score in entry.scores))

    def experiment_for(self, task: Task) -> Experiment:
        return next(each for each in self.experiments if task in each.tasks)

    @property
    def image_count(self) -> str:
        """In words, since tasks may differ in it."""
        counts = sorted({len(test.ids) for test in self.tests.values()})
        span = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        return f"{span} test image{'s' * (counts[-1] > 1)}"

    @property
    def entries(self) -> list[Entry]:
        return list(chain.from_iterable(self.leaderboards.values()))


def evaluate(
    trainer: Trainer,
    plans: Sequence[Plan],
    settings: Namespace,
    metrics: Mapping[str, Metric],
    store: Store,
    sources: Sources,
) -> Results:
    """Of the jobs, it computes those that the store lacks."""

    def run[Outcome](module: ShardedModule[Any, Outcome]) -> list[Outcome]:
        return module.run(trainer, store, sources)

    sweeps: list[Sweep] = []
    leaderboards: dict[Task, list[Entry]] = defaultdict(list)
    diagnoses: dict[Task, Diagnosis] = {}
    uncertainties: dict[Task, Uncertainty] = {}
    for experiments, validations, tests in plans:
        first, size, save = experiments[0], settings.batch_size, settings.save_reconstructions
        chosen: dict[tuple[Task, str], dict[str, float]] = defaultdict(dict)
        for sweep in chain(*run(SweepModule(first, validations, settings.rule))):
            chosen[sweep.task, sweep.solver][sweep.option] = sweep.chosen[settings.rule].value
            sweeps.append(sweep)
        batches: dict[tuple[Task, str], dict] = defaultdict(lambda: defaultdict(list))
        projected = run(ProjectionModule(first, tests, size))
        projections = {key: each for batch in projected for key, each in batch.items()}
        for each in experiments:
            scoring = ScoringModule(each, tests, chosen, projections, size, metrics, save)
            for job, batch in run(scoring):
                batches[job.task, job.solver][each.seed].append(batch)
        for (task, solver), by_seed in batches.items():
            entry = merged(first, task, solver, tests[task], chosen[task, solver], by_seed)
            leaderboards[task].append(entry)
        diagnoses.update(run(DiagnosticsModule(first, tests)))
        uncertainties.update(run(UncertaintyModule(first, tests, settings.uncertainty_images)))
    return Results(
        [plan.experiments[0] for plan in plans],
        {task: test for plan in plans for task, test in plan.tests.items()},
        sweeps,
        {task: sorted(each, key=_mean_psnr, reverse=True) for task, each in leaderboards.items()},
        diagnoses,
        uncertainties,
        metrics,
    )


def _mean_psnr(entry: Entry) -> float:
    return fmean(entry.by_image("psnr").values()) if entry.scores else -torch.inf
