"""Dealing jobs out to the devices, and collecting what they give."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from lightning import LightningModule, Trainer
from torch import distributed, nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.images import TestSet
from lightning_modules.evaluation.stored import stored
from lightning_modules.evaluation.tasks import Task
from lightning_modules.progress import progress_bar
from lightning_modules.ranks import interruptibly


class ShardedModule[Job, Outcome](LightningModule, ABC):
    """Runs each job exactly once, on whichever rank is free first.

    The jobs do not depend on the number of devices, so each solver sees the same batches on any
    number of them, and rounds alike.
    """

    title: str
    store: Path
    bar: tqdm

    def __init__(
        self, experiment: Experiment, held_out: Mapping[Task, TestSet], jobs: Sequence[Job]
    ) -> None:
        super().__init__()
        self.experiment = experiment
        self.prior = experiment.prior  # As a submodule, it follows this one to the device.
        self.second_prior = experiment.second_prior
        self.trained_priors = nn.ModuleList(experiment.trained_priors.values())
        self.held_out = held_out
        self.jobs = jobs
        self.records: dict[int, Any] = {}

    @abstractmethod
    def work(self, job: Job) -> Any:
        """A record of plain values and tensors, which can be stored without pickling code."""

    @abstractmethod
    def read(self, job: Job, record: Any) -> Outcome: ...

    def run(self, trainer: Trainer, store: Path) -> list[Outcome]:
        """Every job's outcome, in the order of the jobs, on every rank.

        Args:
            store: A folder for finished jobs. Those that it already has are not done again.
        """
        self.store = store
        if self.jobs:
            with progress_bar(trainer, self.title, len(self.jobs)) as self.bar:
                trainer.test(self, verbose=False)
        return [self.read(job, self.records[index]) for index, job in enumerate(self.jobs)]

    def test_dataloader(self) -> DataLoader:
        turns: Any = range(len(self.jobs))
        return DataLoader(turns, batch_size=None, generator=torch.Generator())

    def on_test_start(self) -> None:
        self.queue = self.trainer.strategy.broadcast(uuid4().hex)

    def test_step(self, turn: int) -> None:
        index = turn if self.trainer.world_size == 1 else self._next_in_queue()
        if index < len(self.jobs):
            self.records[index] = self._record(index)
        self.bar.update(min(index + 1, len(self.jobs)) - self.bar.n)

    def on_test_end(self) -> None:
        if self.trainer.world_size > 1:
            shards: list[Any] = [None] * self.trainer.world_size
            interruptibly(self.trainer, lambda: distributed.all_gather_object(shards, self.records))
            self.records = {index: record for shard in shards for index, record in shard.items()}

    def _next_in_queue(self) -> int:
        assert distributed.group.WORLD is not None
        return distributed.group.WORLD.get_group_store().add(self.queue, 1) - 1

    def _record(self, index: int) -> Any:
        def compute() -> bytes:
            torch.save(self.work(self.jobs[index]), buffer := BytesIO())
            return buffer.getvalue()

        content = stored(self.store / f"{type(self).__name__}-{index}", compute)
        return torch.load(BytesIO(content), weights_only=True)
