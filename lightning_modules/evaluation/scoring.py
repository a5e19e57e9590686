"""Scoring solvers on test images."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from ganprior import Solution, project
from ganprior.errors import NotApplicable
from lightning_modules.data import HeldOut
from lightning_modules.evaluation.details import pictures_of
from lightning_modules.evaluation.entries import Entry, Score
from lightning_modules.evaluation.experiment import PROJECTION, Experiment
from lightning_modules.evaluation.images import TestSet
from lightning_modules.evaluation.metrics import STANDARD, Metric, in_best_order
from lightning_modules.evaluation.sharded import ShardedModule
from lightning_modules.evaluation.tasks import Task


class Job(NamedTuple):
    """A batch of images for one solver. Only a projection serves several tasks at once."""

    tasks: Sequence[Task]
    solver: str
    rows: slice


class ScoringModule(ShardedModule[Job, list[Entry]]):
    """Scores each solver at its chosen λ, and the projection of the true images."""

    title = "Scoring"

    def __init__(
        self,
        experiment: Experiment,
        tests: Mapping[Task, TestSet],
        lambdas: Mapping[tuple[Task, str], float],
        batch_size: int,
        metrics: Mapping[str, Metric],
    ) -> None:
        tasks = experiment.tasks
        alike = defaultdict(list)  # By their true images and their prior.
        for task in filter(experiment.references, tasks):
            alike[task.view, task.recipe, tests[task]].append(task)
        pairs = [(group, PROJECTION) for group in alike.values()]
        pairs += [([task], solver) for task in tasks for solver in task.solvers]
        jobs = [
            Job(group, solver, rows)
            for group, solver in pairs
            for rows in tests[group[0]].batches(batch_size)
        ]
        super().__init__(experiment, tests, jobs)
        self.lambdas = lambdas
        self.metrics = STANDARD | dict(metrics)

    def work(self, job: Job) -> list[tuple] | str:
        """Scores and pictures for each task, or why the solver does not apply."""
        batch = self.held_out[job.tasks[0]].part(job.rows)
        if job.solver == PROJECTION:
            return self._project(job, batch)
        (task,) = job.tasks
        truth, y, operator = self.experiment.measure(task, batch)
        lam, started = self.lambdas.get((task, job.solver)), time.perf_counter()
        try:
            solution = self.experiment.solve(
                task, job.solver, y, operator, truth.shape[1:], lam=lam
            )
        except NotApplicable as reason:
            return f"not applicable: {reason}"
        seconds = time.perf_counter() - started
        # `auto` would clean noisy known pixels, but all solvers are scored with the same ones.
        x = operator.keep_known(solution.x, y)
        return [self._scores(task, job.rows, x, truth, solution, seconds)]

    def _project(self, job: Job, batch: HeldOut) -> list[tuple]:
        experiment, started = self.experiment, time.perf_counter()
        truth = experiment.truth(job.tasks[0], batch)
        solution = project(truth, experiment.prior_for(job.tasks[0]), seed=experiment.seed)
        seconds, records = time.perf_counter() - started, []
        for task in job.tasks:
            y, operator = task.simulation.measure(truth, batch.ids, experiment.seed)
            x = operator.keep_known(solution.x, y)
            records.append(self._scores(task, job.rows, x, truth, solution, seconds))
        return records

    def _scores(
        self, task: Task, rows: slice, x: Tensor, truth: Tensor, solution: Solution, seconds: float
    ) -> tuple:
        test, shares = self.held_out[task], [seconds / len(x)] * len(x)
        values = [metric(task.scored(x), task.scored(truth)) for metric in self.metrics.values()]
        metrics = [dict(zip(self.metrics, row, strict=True)) for row in zip(*values, strict=True)]
        columns = test.ids[rows], metrics, shares, map(str, solution.status)
        pictures = pictures_of(in_best_order(x, truth), truth, test, rows)
        return list(zip(*columns, strict=True)), pictures

    def read(self, job: Job, record: list[tuple] | str) -> list[Entry]:
        search = "thorough" if job.solver == PROJECTION else self.experiment.search
        if isinstance(record, str):
            return [Entry(job.tasks[0], job.solver, None, note=record, search=search)]
        return [
            Entry(
                task,
                job.solver,
                self.lambdas.get((task, job.solver)),
                [Score(*s)._replace(seed=self.experiment.seed) for s in scores],
                pictures,
                search=search,
            )
            for task, (scores, pictures) in zip(job.tasks, record, strict=True)
        ]
