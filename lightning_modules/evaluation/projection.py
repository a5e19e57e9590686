"""The nearest image to each true one that the generator can make."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from ganprior import project
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.images import TestSet
from lightning_modules.evaluation.sharded import ShardedModule
from lightning_modules.evaluation.sources import Sources
from lightning_modules.evaluation.tasks import Task


class Projection(NamedTuple):
    """Of one batch."""

    z: Tensor
    seconds: float
    status: list[str]


class Job(NamedTuple):
    """A batch of the true images that these tasks share."""

    tasks: list[Task]
    rows: slice


class ProjectionModule(ShardedModule[Job, dict[tuple[Task, int], Projection]]):
    """Its outcomes are by task and first row.

    A projection takes longer than most solvers, and sees no measurement, so all seeds share one.
    """

    title = "Projecting"

    def __init__(
        self, experiment: Experiment, tests: Mapping[Task, TestSet], batch_size: int
    ) -> None:
        alike: dict[object, list[Task]] = {}
        for task in filter(experiment.references, experiment.tasks):
            alike.setdefault((task.view, task.recipe, tests[task]), []).append(task)
        jobs = [
            Job(tasks, rows)
            for tasks in alike.values()
            for rows in tests[tasks[0]].batches(batch_size)
        ]
        super().__init__(experiment, tests, jobs)

    def inputs(self, job: Job, sources: Sources) -> object:
        return sources.truth(self.experiment, job.tasks[0], self.held_out[job.tasks[0]]), job.rows

    def work(self, job: Job) -> tuple:
        experiment, task = self.experiment, job.tasks[0]
        truth = experiment.truth(task, self.held_out[task].part(job.rows))
        started = time.perf_counter()
        solution = project(truth, experiment.prior_for(task))
        assert solution.z is not None
        return solution.z.cpu(), time.perf_counter() - started, list(map(str, solution.status))

    def read(self, job: Job, record: tuple) -> dict[tuple[Task, int], Projection]:
        return {(task, job.rows.start): Projection(*record) for task in job.tasks}
