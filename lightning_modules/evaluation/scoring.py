"""Scoring solvers on test images."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from ganprior import Solution, project
from ganprior.solvers.solver import NotApplicable
from lightning_modules.data import HeldOut
from lightning_modules.evaluation.experiment import PROJECTION, Experiment, Task
from lightning_modules.evaluation.metrics import mse, psnr, ssim
from lightning_modules.evaluation.sharded import ShardedModule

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
    """A batch of images for one solver. The projection has no task: it is found once for all."""

    task: Task | None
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
        batches = [
            slice(start, start + batch_size) for start in range(0, len(test.ids), batch_size)
        ]
        pairs = [(task, solver) for task in experiment.tasks for solver in experiment.solvers]
        jobs = [Job(*pair, rows) for pair in [(None, PROJECTION), *pairs] for rows in batches]
        super().__init__(experiment, test, jobs)
        self.lambdas = lambdas

    def work(self, job: Job) -> list[Entry]:
        if job.task is None:
            return self._project(job)
        batch = self.held_out.part(job.rows)
        lam = self.lambdas.get((job.task, job.solver))
        _, y, operator = self.experiment.measure(job.task, batch)
        started = time.perf_counter()
        try:
            solution = self.experiment.solve(job.solver, y, operator, lam)
        except NotApplicable as reason:
            return [Entry(job.task, job.solver, None, note=f"not applicable: {reason}")]
        seconds = time.perf_counter() - started
        return [Entry(job.task, job.solver, lam, *self._judge(job, solution.x, solution, seconds))]

    def _project(self, job: Job) -> list[Entry]:
        batch = self.held_out.part(job.rows)
        started = time.perf_counter()
        solution = project(batch.images, self.prior, seed=self.experiment.seed)
        seconds = time.perf_counter() - started
        entries = []
        for task in self.experiment.tasks:
            _, y, operator = self.experiment.measure(task, batch)
            estimate = operator.keep_known(solution.x, y)  # As every solver's is.
            judged = self._judge(job, estimate, solution, seconds)
            entries.append(Entry(task, PROJECTION, None, *judged))
        return entries

    def _judge(
        self, job: Job, estimate: Tensor, solution: Solution, seconds: float
    ) -> tuple[list[Score], Tensor]:
        truth, ids = self.held_out.part(job.rows)
        truth = truth.to(estimate.device)
        metrics = [metric(estimate, truth).tolist() for metric in (psnr, ssim, mse)]
        shares = [seconds / len(ids)] * len(ids)
        scores = list(map(Score, ids, *metrics, shares, map(str, solution.status)))
        pictured = max(0, PICTURED_IMAGES - job.rows.start)
        return scores, estimate[:pictured].to("cpu", copy=True)
