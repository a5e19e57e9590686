"""Dealing jobs out to the devices, and collecting what they give."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from lightning import LightningModule, Trainer
from torch import distributed, nn
from torch.utils.data import DataLoader

from ganprior.atomic import atomic_path
from lightning_modules.data import HeldOut
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.progress import progress_bar

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


class ShardedModule(LightningModule, ABC, Generic[Job, Outcome]):
    """Runs each job exactly once, on one rank.

    The jobs do not depend on the number of devices, so each solver sees the same batches on any
    number of them, and rounds alike.
    """

    title: str

    def __init__(self, experiment: Experiment, held_out: HeldOut, jobs: Sequence[Job]) -> None:
        super().__init__()
        self.experiment = experiment
        self.prior = experiment.prior  # As a submodule, it follows this one to the device.
        self.second_prior = experiment.second_prior
        self.trained_priors = nn.ModuleList(experiment.trained_priors.values())
        self.held_out = held_out
        self.jobs = jobs
        self.records: dict[int, Any] = {}
        self.store: Path | None = None

    @abstractmethod
    def work(self, job: Job) -> Any:
        """A record of plain values and tensors, which can be stored without pickling code."""

    @abstractmethod
    def read(self, job: Job, record: Any) -> Outcome: ...

    def run(self, trainer: Trainer, store: Path | None = None) -> list[Outcome]:
        """Every job's outcome, in the order of the jobs, on every rank.

        Args:
            store: A folder for finished jobs. Those that it already has are not done again.
        """
        self.store = store
        if self.jobs:
            trainer.test(self, verbose=False)
        return [self.read(job, self.records[index]) for index, job in enumerate(self.jobs)]

    def test_dataloader(self) -> DataLoader:
        turns: Any = range(-(-len(self.jobs) // self.trainer.world_size))
        return DataLoader(turns, batch_size=None, generator=torch.Generator())

    def on_test_start(self) -> None:
        self.bar = progress_bar(self.trainer, self.title, len(self.test_dataloader()))

    def test_step(self, turn: int) -> None:
        world = self.trainer.world_size
        # The deal starts from a drawn rank each turn, or one rank would always get one solver.
        first = int(torch.randint(world, (), generator=torch.Generator().manual_seed(turn)))
        index = turn * world + (self.global_rank + first) % world
        if index < len(self.jobs):
            self.records[index] = self._record(index)
        self.bar.update()

    def on_test_end(self) -> None:
        self.bar.close()
        if self.trainer.world_size > 1:
            shards: list[Any] = [None] * self.trainer.world_size
            distributed.all_gather_object(shards, self.records)
            self.records = {index: record for shard in shards for index, record in shard.items()}

    def _record(self, index: int) -> Any:
        if self.store is None:
            return self.work(self.jobs[index])
        path = self.store / f"{type(self).__name__}-{index}.pt"
        if not path.exists():
            record = self.work(self.jobs[index])
            with atomic_path(path) as scratch:
                torch.save(record, scratch)
        return torch.load(path, weights_only=True)
