"""`auto`'s plausible images and uncertainty, and how often its intervals hold the truth."""

from typing import NamedTuple

from torch import Tensor

from lightning_modules.data import HeldOut
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.metrics import coverage, in_best_order
from lightning_modules.evaluation.scoring import PICTURED_IMAGES
from lightning_modules.evaluation.sharded import ShardedModule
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

    def __init__(self, experiment: Experiment, test: HeldOut) -> None:
        tasks = [task for task in experiment.tasks if "auto" in task.solvers and test.ids]
        super().__init__(experiment, test, tasks)

    def work(self, job: Task) -> tuple:
        truth, y, operator = self.experiment.measure(job, self.held_out)
        solution = self.experiment.solve(job, "auto", y, operator, samples=SAMPLES)
        assert solution.samples is not None and solution.deviation is not None
        held = coverage(solution.x, solution.deviation, in_best_order(truth, solution.x))
        pictures = {f"auto, sample {n + 1}": solution.samples[:, n] for n in range(SAMPLES)}
        spread = solution.deviation.mean(-3, keepdim=True).expand_as(truth)
        pictures["auto, uncertainty"] = spread / WHITE_DEVIATION
        shown = {label: x[:PICTURED_IMAGES].to("cpu", copy=True) for label, x in pictures.items()}
        return len(truth), held.mean().item(), shown

    def read(self, job: Task, record: tuple) -> tuple[Task, Uncertainty]:
        return job, Uncertainty(*record)
