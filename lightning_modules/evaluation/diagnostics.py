"""The theory's constants and loss curves, wherever `pgd` runs on a matrix."""

from collections.abc import Mapping

from ganprior import diagnose
from ganprior.theory import Diagnosis
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.images import TestSet
from lightning_modules.evaluation.sharded import ShardedModule
from lightning_modules.evaluation.sources import Sources
from lightning_modules.evaluation.tasks import Task


class DiagnosticsModule(ShardedModule[Task, tuple[Task, Diagnosis]]):
    title = "Diagnosing"

    def __init__(self, experiment: Experiment, tests: Mapping[Task, TestSet]) -> None:
        super().__init__(experiment, tests, experiment.diagnosed_tasks())

    def inputs(self, job: Task, sources: Sources) -> object:
        return sources.measurements(self.experiment, job, self.held_out[job])

    def work(self, job: Task) -> tuple:
        _, _, operator = self.experiment.measure(job, self.held_out[job].part(slice(1)))
        return tuple(diagnose(operator, self.prior, seed=self.experiment.seed))

    def read(self, job: Task, record: tuple) -> tuple[Task, Diagnosis]:
        return job, Diagnosis(*record)
