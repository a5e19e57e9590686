"""Dealing jobs out to the devices, and collecting what they give."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

import torch
from lightning import LightningModule, Trainer
from torch import distributed, nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from ganprior.errors import InputError, printable
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.fingerprints import fingerprint
from lightning_modules.evaluation.images import TestSet
from lightning_modules.evaluation.sources import Sources
from lightning_modules.evaluation.store import Store
from lightning_modules.evaluation.tasks import Task
from lightning_modules.progress import progress_bar
from lightning_modules.ranks import interruptibly


class ShardedModule[Job, Outcome](LightningModule, ABC):
    """Runs each job exactly once, on whichever rank is free first.

    The jobs do not depend on the number of devices, so each solver sees the same batches on any
    number of them, and rounds alike.
    """

    title: str
    store: Store
    sources: Sources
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
    def inputs(self, job: Job, sources: Sources) -> object:
        """All that the job's record depends on, as `fingerprint` takes it."""

    @abstractmethod
    def work(self, job: Job) -> Any:
        """A record of plain values and tensors, which can be stored without pickling code."""

    @abstractmethod
    def read(self, job: Job, record: Any) -> Outcome: ...

    def renewed(self, job: Job, record: Any) -> Any:
        """A stored record as this run needs it, or None to do the work again."""
        return record

    def run(self, trainer: Trainer, store: Store, sources: Sources) -> list[Outcome]:
        """Every job's outcome, on every rank. Jobs that the store has are not done again."""
        self.store, self.sources = store, sources
        store.needed.update(map(self.name_of, self.jobs))
        if self.jobs:
            first, seed = self.experiment.tasks[0], self.experiment.seed
            title = self.title + f", {first.prior}" * first.names_prior + f", seed {seed}"
            with progress_bar(trainer, printable(title), len(self.jobs)) as self.bar:
                trainer.test(self, verbose=False)
        return self.outcomes()

    def outcomes(self) -> list[Outcome]:
        """In the order of the jobs."""
        if len(self.records) < len(self.jobs):
            raise InputError("the Trainer's limits left jobs undone; --images shortens a run")
        return [self.read(job, self.records[index]) for index, job in enumerate(self.jobs)]

    def name_of(self, job: Job) -> str:
        return f"{type(self).__name__}-{fingerprint(self.inputs(job, self.sources))}"

    def test_dataloader(self) -> DataLoader:
        turns: Any = range(len(self.jobs))
        return DataLoader(turns, batch_size=None, generator=torch.Generator())

    def on_test_start(self) -> None:
        self.queue = self.trainer.strategy.broadcast(uuid4().hex)

    def test_step(self, turn: int) -> None:
        index = turn if self.trainer.world_size == 1 else self._next_in_queue()
        if index < len(self.jobs):
            self.records[index] = self._record(self.jobs[index])
        self.bar.update(min(index + 1, len(self.jobs)) - self.bar.n)

    def on_test_epoch_end(self) -> None:
        if self.trainer.world_size > 1:
            shards: list[Any] = [None] * self.trainer.world_size
            interruptibly(self.trainer, lambda: distributed.all_gather_object(shards, self.records))
            self.records = {index: record for shard in shards for index, record in shard.items()}

    def _next_in_queue(self) -> int:
        assert distributed.group.WORLD is not None
        return distributed.group.WORLD.get_group_store().add(self.queue, 1) - 1

    def _record(self, job: Job) -> Any:
        stored = self.store.load(name := self.name_of(job))
        record = None if stored is None else self.renewed(job, stored)
        record = self.work(job) if record is None else record
        if record is not stored:
            self.store.save(name, record)
        return record
