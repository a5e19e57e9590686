"""Scoring solvers on test images."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from ganprior import Solution, project
from ganprior.errors import NotApplicable
from lightning_modules.data import HeldOut
from lightning_modules.evaluation.experiment import PROJECTION, Experiment
from lightning_modules.evaluation.metrics import all_metrics, in_best_order
from lightning_modules.evaluation.sharded import ShardedModule
from lightning_modules.evaluation.tasks import Task

PICTURED_IMAGES = 8


class Score(NamedTuple):
    """One test image under one solver."""

    image_id: str
    psnr: float
    ssim: float
    mse: float
    seconds: float
    status: str


class Entry(NamedTuple):
    """One solver on one task. If it does not apply, `note` says why and there are no scores."""

    task: Task
    solver: str
    lam: float | None
    scores: Sequence[Score] = ()
    pictures: Tensor | None = None
    note: str = ""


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
        test: HeldOut,
        lambdas: Mapping[tuple[Task, str], float],
        batch_size: int,
    ) -> None:
        tasks = experiment.tasks
        views = dict.fromkeys((task.view, task.recipe) for task in tasks)
        pairs = [([t for t in tasks if (t.view, t.recipe) == view], PROJECTION) for view in views]
        pairs += [([task], solver) for task in tasks for solver in task.solvers]
        batches = [
            slice(start, start + batch_size) for start in range(0, len(test.ids), batch_size)
        ]
        super().__init__(experiment, test, [Job(*pair, rows) for pair in pairs for rows in batches])
        self.lambdas = lambdas

    def work(self, job: Job) -> list[tuple] | str:
        """Scores and pictures for each task, or why the solver does not apply."""
        batch = self.held_out.part(job.rows)
        if job.solver == PROJECTION:
            return self._project(job, batch)
        (task,) = job.tasks
        truth, y, operator = self.experiment.measure(task, batch)
        lam, started = self.lambdas.get((task, job.solver)), time.perf_counter()
        try:
            solution = self.experiment.solve(task, job.solver, y, operator, lam=lam)
        except NotApplicable as reason:
            return f"not applicable: {reason}"
        seconds = time.perf_counter() - started
        # `auto` would clean noisy known pixels, but all solvers are scored with the same ones.
        return [_record(job, batch, operator.keep_known(solution.x, y), truth, solution, seconds)]

    def _project(self, job: Job, batch: HeldOut) -> list[tuple]:
        experiment, started = self.experiment, time.perf_counter()
        truth = experiment.truth(job.tasks[0], batch)
        solution = project(truth, experiment.prior_for(job.tasks[0]), seed=experiment.seed)
        seconds, records = time.perf_counter() - started, []
        for task in job.tasks:
            y, operator = task.simulation.measure(truth, batch.ids, experiment.seed)
            x = operator.keep_known(solution.x, y)
            records.append(_record(job, batch, x, truth, solution, seconds))
        return records

    def read(self, job: Job, record: list[tuple] | str) -> list[Entry]:
        if isinstance(record, str):
            return [Entry(job.tasks[0], job.solver, None, note=record)]
        return [
            Entry(
                task,
                job.solver,
                self.lambdas.get((task, job.solver)),
                [Score(*s) for s in scores],
                pictures,
            )
            for task, (scores, pictures) in zip(job.tasks, record, strict=True)
        ]


def _record(
    job: Job, batch: HeldOut, x: Tensor, truth: Tensor, solution: Solution, seconds: float
) -> tuple:
    shares = [seconds / len(x)] * len(x)
    columns = batch.ids, *all_metrics(x, truth), shares, map(str, solution.status)
    pictures = in_best_order(x, truth)[: max(0, PICTURED_IMAGES - job.rows.start)]
    return list(zip(*columns, strict=True)), pictures.to("cpu", copy=True)
