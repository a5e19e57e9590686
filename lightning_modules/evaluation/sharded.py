"""Dealing jobs out to the devices, and collecting what they give."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import torch
from lightning import LightningModule, Trainer
from torch import distributed
from torch.utils.data import DataLoader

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
        self.held_out = held_out
        self.jobs = jobs
        self.outcomes: dict[int, Outcome] = {}

    @abstractmethod
    def work(self, job: Job) -> Outcome: ...

    def run(self, trainer: Trainer) -> list[Outcome]:
        """Every job's outcome, in the order of the jobs, on every rank."""
        if self.jobs:
            trainer.test(self, verbose=False)
        return [self.outcomes[index] for index in range(len(self.jobs))]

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
            self.outcomes[index] = self.work(self.jobs[index])
        self.bar.update()

    def on_test_end(self) -> None:
        self.bar.close()
        if self.trainer.world_size > 1:
            shards: list[Any] = [None] * self.trainer.world_size
            distributed.all_gather_object(shards, self.outcomes)
            self.outcomes = {index: outcome for shard in shards for index, outcome in shard.items()}
