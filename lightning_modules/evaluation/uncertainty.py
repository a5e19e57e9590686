"""`auto`'s plausible images and uncertainty, and how often its intervals hold the truth."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_modules.evaluation.details import pictures_of
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.images import TestSet, first_batches
from lightning_modules.evaluation.metrics import coverage, in_best_order
from lightning_modules.evaluation.sharded import ShardedModule
from lightning_modules.evaluation.sources import Sources
from lightning_modules.evaluation.tasks import Task

SAMPLES = 2
# In the pictures, this deviation is white.
WHITE_DEVIATION = 0.25


class Uncertainty(NamedTuple):
    """The share of values that the 90% intervals hold, over some images, and labelled pictures."""

    images: int
    coverage: float
    pictures: dict[str, Tensor]


class UncertaintyModule(ShardedModule[Task, tuple[Task, Uncertainty]]):
    title = "Sampling"

    def __init__(self, experiment: Experiment, tests: Mapping[Task, TestSet], count: int) -> None:
        tasks = [task for task in experiment.tasks if task.labels_of("auto") and count]
        super().__init__(experiment, tests, tasks)
        self.count = count

    def inputs(self, job: Task, sources: Sources) -> object:
        label = job.labels_of("auto")[0]
        return sources.solution(self.experiment, job, label, self.held_out[job]), self.count

    def work(self, job: Task) -> tuple:
        test, held, shown = self.held_out[job], [], defaultdict(list)
        for rows in first_batches(test, self.count):
            truth, y, operator = self.experiment.measure(job, test.part(rows))
            given = y, operator, truth.shape[1:]
            solution = self.experiment.solve(job, job.labels_of("auto")[0], *given, samples=SAMPLES)
            assert solution.samples is not None and solution.deviation is not None
            ordered = in_best_order(operator.aligned(truth, solution.x), solution.x)
            held += coverage(solution.x, solution.deviation, ordered).tolist()
            pictures = {f"auto, sample {n + 1}": solution.samples[:, n] for n in range(SAMPLES)}
            spread = solution.deviation.mean(-3, keepdim=True).expand_as(truth)
            pictures["auto, uncertainty"] = spread / WHITE_DEVIATION
            for label, x in pictures.items():
                shown[label].append(pictures_of(x, truth, test, rows))
        return len(held), fmean(held), {label: torch.cat(x) for label, x in shown.items()}

    def read(self, job: Task, record: tuple) -> tuple[Task, Uncertainty]:
        return job, Uncertainty(*record)
