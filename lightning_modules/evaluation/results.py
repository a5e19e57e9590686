"""A whole evaluation: the sweeps, then the scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from statistics import fmean

import torch
from lightning import Trainer

from ganprior.theory import Diagnosis
from lightning_modules.data import HeldOut
from lightning_modules.evaluation.diagnostics import DiagnosticsModule
from lightning_modules.evaluation.entries import Entry
from lightning_modules.evaluation.experiment import PROJECTION, Experiment
from lightning_modules.evaluation.images import TestSet
from lightning_modules.evaluation.metrics import DEFAULT_METRICS, Metric
from lightning_modules.evaluation.scoring import ScoringModule
from lightning_modules.evaluation.sweep import Sweep, SweepModule
from lightning_modules.evaluation.tasks import Task
from lightning_modules.evaluation.uncertainty import Uncertainty, UncertaintyModule
from lightning_modules.settings import Rule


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
    experiment: Experiment,
    validations: Mapping[Task, HeldOut],
    tests: Mapping[Task, TestSet],
    rule: Rule,
    batch_size: int,
    store: Path,
    uncertainty_images: int,
    metrics: Mapping[str, Metric],
) -> Results:
    """`store` is a folder for finished jobs, from which a stopped evaluation goes on."""
    sweeps = [sweep for sweep in SweepModule(experiment, validations).run(trainer, store) if sweep]
    lambdas = {(sweep.task, sweep.solver): sweep.chosen[rule].value for sweep in sweeps}
    batches: dict[Task, dict[str, list[Entry]]] = {t: defaultdict(list) for t in experiment.tasks}
    for entries in ScoringModule(experiment, tests, lambdas, batch_size, metrics).run(
        trainer, store
    ):
        for entry in entries:
            batches[entry.task][entry.solver].append(entry)
    leaderboards = {
        task: sorted(map(_merged, solvers.values()), key=_mean_psnr, reverse=True)
        for task, solvers in batches.items()
    }
    diagnoses = dict(DiagnosticsModule(experiment, tests).run(trainer, store))
    sampling = UncertaintyModule(experiment, tests, uncertainty_images)
    uncertainties = dict(sampling.run(trainer, store))
    return Results([experiment], tests, sweeps, leaderboards, diagnoses, uncertainties, metrics)


def _merged(batches: list[Entry]) -> Entry:
    pictures = [batch.pictures for batch in batches if batch.pictures is not None]
    return batches[0]._replace(
        scores=[score for batch in batches for score in batch.scores],
        pictures=torch.cat(pictures) if pictures else None,
    )


def _mean_psnr(entry: Entry) -> float:
    return fmean(entry.by_image("psnr").values()) if entry.scores else -torch.inf
