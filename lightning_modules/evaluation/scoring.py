"""Scoring solvers on test images."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from ganprior import project
from ganprior.solvers.requirements import NotApplicable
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
        views = dict.fromkeys(task.view for task in tasks)
        pairs = [([task for task in tasks if task.view == view], PROJECTION) for view in views]
        pairs += [([task], solver) for task in tasks for solver in task.solvers]
        batches = [
            slice(start, start + batch_size) for start in range(0, len(test.ids), batch_size)
        ]
        super().__init__(experiment, test, [Job(*pair, rows) for pair in pairs for rows in batches])
        self.lambdas = lambdas

    def work(self, job: Job) -> list[tuple] | str:
        """Scores and pictures for each task, or why the solver does not apply."""
        batch, task = self.held_out.part(job.rows), job.tasks[0]
        truth, y, operator = self.experiment.measure(task, batch)
        started = time.perf_counter()
        if job.solver == PROJECTION:
            solution = project(truth, self.experiment.prior_for(task), seed=self.experiment.seed)
        else:
            lam = self.lambdas.get((task, job.solver))
            try:
                solution = self.experiment.solve(task, job.solver, y, operator, lam)
            except NotApplicable as reason:
                return f"not applicable: {reason}"
        seconds = [(time.perf_counter() - started) / len(truth)] * len(truth)

        pictured, records = max(0, PICTURED_IMAGES - job.rows.start), []
        for task in job.tasks:
            x = (
                self._with_known(solution.x, task, batch)
                if job.solver == PROJECTION
                else solution.x
            )
            columns = batch.ids, *all_metrics(x, truth), seconds, map(str, solution.status)
            pictures = in_best_order(x, truth)[:pictured].to("cpu", copy=True)
            records.append((list(zip(*columns, strict=True)), pictures))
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

    def _with_known(self, x: Tensor, task: Task, batch: HeldOut) -> Tensor:
        """What the measurements give directly is put back, as it is for every solver."""
        truth, y, _ = self.experiment.measure(task, batch)
        operator = task.simulation.operator(truth, batch.ids, self.experiment.seed)
        return operator.to(x.device).keep_known(x, y)
