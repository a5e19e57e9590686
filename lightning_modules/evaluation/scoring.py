"""Scoring solvers on test images."""

import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ganprior import Solution, Status
from ganprior.errors import NotApplicable
from ganprior.operators import Operator
from lightning_modules.evaluation.details import details_of, pictured_count
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.images import TestSet
from lightning_modules.evaluation.means import MeanScores
from lightning_modules.evaluation.methods import PROJECTION
from lightning_modules.evaluation.metrics import STANDARD, Metric, for_scoring
from lightning_modules.evaluation.projection import Projection
from lightning_modules.evaluation.reconstructions import batch_path, load_estimates, save_batch
from lightning_modules.evaluation.sharded import ShardedModule
from lightning_modules.evaluation.sources import Sources
from lightning_modules.evaluation.tasks import Task


class Job(NamedTuple):
    """A batch of images for one solver."""

    task: Task
    solver: str
    rows: slice


class Batch(NamedTuple):
    """What a job gives. If the solver does not apply, it has only a `note` that says why.

    Attributes:
        values: For each metric, a value for each image.
        details: The `details_of` the estimates, for those among the first test images.
        candidates: Row → such a detail in bytes, for the batch's worst image and its median one.
    """

    note: str = ""
    values: Mapping[str, list[float]] = {}
    seconds: float = 0
    status: list[str] = []  # noqa: RUF012
    details: Tensor | None = None
    candidates: Mapping[int, Tensor] = {}
    history: Tensor | None = None


class ScoringModule(ShardedModule[Job, tuple[Job, Batch]]):
    """Scores each solver, and the projections of the true images. It logs the means.

    Args:
        chosen: For a task and a solver, the options that its sweeps chose.
        projections: By task and first row.
        save: Whether the estimates go to `reconstructions/`.
    """

    title = "Scoring"

    def __init__(
        self,
        experiment: Experiment,
        tests: Mapping[Task, TestSet],
        chosen: Mapping[tuple[Task, str], Mapping[str, float]],
        projections: Mapping[tuple[Task, int], Projection],
        batch_size: int,
        metrics: Mapping[str, Metric],
        save: bool = False,
    ) -> None:
        tasks = experiment.tasks
        pairs = [(t, solver) for t in tasks for solver in (*experiment.references(t), *t.solvers)]
        jobs = [Job(*pair, rows) for pair in pairs for rows in tests[pair[0]].batches(batch_size)]
        super().__init__(experiment, tests, jobs)
        self.chosen, self.projections, self.save = chosen, projections, save
        self.metrics = STANDARD | dict(metrics)
        # Every rank has all the scores by the time that it takes their means.
        self.means = MeanScores(pairs, self.metrics, sync_on_compute=False)

    def inputs(self, job: Job, sources: Sources) -> object:
        solution = sources.solution(self.experiment, job.task, job.solver, self.held_out[job.task])
        return solution, job.task.prior, self.chosen.get((job.task, job.solver)), job.rows

    def work(self, job: Job) -> dict[str, Any]:
        test, ids = self.held_out[job.task], list(self.held_out[job.task].ids[job.rows])
        truth = self.experiment.truth(job.task, test.part(job.rows))
        if job.solver == PROJECTION:  # Even in a blind problem, it has the true operator.
            y, operator = job.task.simulation.measure(truth, ids, self.experiment.seed)
            x, batch = self._projected(job, truth.device)
        else:
            y, operator = job.task.simulation(truth, ids, self.experiment.seed)
            try:
                x, batch = self._solved(job, y, operator, truth)
            except NotApplicable as reason:
                return Batch(note=f"not applicable: {reason}")._asdict()
        x = for_scoring(x, y, operator, truth)
        if self.save:
            arrays = {"estimate": x, "measurement": y, "truth": truth}
            save_batch(self._path(job), self.name_of(job), ids, **arrays)
        values = self._values(job, x, truth, {})
        order = torch.tensor(values[self._columns["psnr"]]).argsort().tolist()
        details, shown = details_of(x, truth, test), pictured_count(test) - job.rows.start
        return batch._replace(
            values=values,
            details=details[:shown].clone() if shown > 0 else None,
            candidates={
                job.rows.start + row: (255 * details[row]).round().byte()
                for row in (order[0], order[len(order) // 2])
            },
        )._asdict()

    def renewed(self, job: Job, record: dict[str, Any]) -> dict[str, Any] | None:
        """A saved reconstruction gives any new metric. Without one, the job is solved again."""
        is_scored = record["values"].keys() >= set(self._columns.values())
        if record["note"] or (is_scored and not self.save):
            return record
        if (x := load_estimates(self._path(job), self.name_of(job))) is None:
            return None
        if is_scored:
            return record
        truth = self.experiment.truth(job.task, self.held_out[job.task].part(job.rows))
        return record | {"values": self._values(job, x.to(truth.device), truth, record["values"])}

    def read(self, job: Job, record: dict[str, Any]) -> tuple[Job, Batch]:
        batch, columns = Batch(**record), {} if record["note"] else self._columns
        return job, batch._replace(values={name: batch.values[c] for name, c in columns.items()})

    def on_test_epoch_end(self) -> None:
        super().on_test_epoch_end()
        scores: dict[tuple[Task, str], dict] = defaultdict(lambda: defaultdict(list))
        for job, batch in self.outcomes():
            for name, values in batch.values.items():
                scores[job.task, job.solver][name] += values
        for pair, by_metric in scores.items():
            self.means.log(self, *pair, by_metric)

    def _solved(
        self, job: Job, y: Tensor, operator: Operator, truth: Tensor
    ) -> tuple[Tensor, Batch]:
        # A solver that does not apply has no sweep, but may need its options to say so.
        options = self.experiment.methods[job.solver].first_options
        options |= self.chosen.get((job.task, job.solver), {})
        solver = self.experiment.solver(job.solver)
        shown = pictured_count(self.held_out[job.task]) - job.rows.start
        if shown > 0 and hasattr(solver, "history"):
            options["history"] = True
        given, started = (y, operator, truth.shape[1:]), time.perf_counter()
        solution = self.experiment.solve(job.task, job.solver, *given, **options)
        seconds = time.perf_counter() - started
        kept = solution.history if shown > 0 else None
        history = None if kept is None else kept[:shown].to("cpu", copy=True)
        is_own = not type(solver).__module__.startswith("ganprior.")
        status = _without_guesses(solution) if is_own else solution.status
        return solution.x, Batch(seconds=seconds, status=list(map(str, status)), history=history)

    def _projected(self, job: Job, device: torch.device) -> tuple[Tensor, Batch]:
        z, seconds, status = self.projections[job.task, job.rows.start]
        x = self.experiment.prior_for(job.task).generate(z.to(device))
        return x.nan_to_num().clamp(0, 1), Batch(seconds=seconds, status=status)

    def _values(self, job: Job, x: Tensor, truth: Tensor, known: dict) -> dict[str, list[float]]:
        """The `known` ones, and those of the other metrics."""
        pair = job.task.scored(x), job.task.scored(truth)
        columns = self._columns.items()
        return known | {c: self.metrics[name](*pair) for name, c in columns if c not in known}

    @property
    def _columns(self) -> dict[str, str]:
        """A record holds a metric's values under the fingerprint of its code."""
        return self.sources.metrics(self.metrics)

    def _path(self, job: Job) -> Path:
        path = batch_path(job.task, job.solver, self.experiment.seed, job.rows.start)
        return self.store.out / path


def _without_guesses(solution: Solution) -> list[Status]:
    """`conclude` calls an image converged if it is told of no search, as suits a closed form."""
    return [
        Status.UNKNOWN if status == Status.CONVERGED and not steps else status
        for status, steps in zip(solution.status, solution.steps.tolist(), strict=True)
    ]
