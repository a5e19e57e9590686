"""The endless stream of training batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from ganprior.runtime.seeds import stream


@dataclass(eq=False)
class TrainingBatches:
    """Shuffled batches of stored images, (B, C, H, W).

    A batch follows from the seed, the step and the rank alone, so a resumed run goes on with the
    very images that it would have seen.
    """

    images: np.ndarray
    batch_size: int
    seed: int
    trainer: Trainer

    def __iter__(self) -> Iterator[Tensor]:
        device = self.trainer.strategy.root_device
        if device.type == "cuda" and self.images.nbytes < torch.cuda.mem_get_info(device)[0] / 2:
            resident = torch.tensor(self.images, device=device)
            yield from (resident[indices] for indices in self._indices(device))
        else:
            yield from (torch.from_numpy(self.images[i.numpy()]) for i in self._indices("cpu"))

    def _indices(self, device: torch.device | str) -> Iterator[Tensor]:
        world, rank = self.trainer.world_size, self.trainer.global_rank
        per_step = world * self.batch_size
        steps = max(1, len(self.images) // per_step)
        first_epoch, skipped = divmod(self.trainer.global_step, steps)
        for epoch in count(first_epoch):
            size = max(len(self.images), per_step)  # A tiny dataset repeats to fill a step.
            order = torch.randperm(size, generator=stream("order", self.seed, epoch))
            order = (order[: steps * per_step] % len(self.images)).to(device)
            yield from order.view(steps, world, self.batch_size)[skipped:, rank]
            skipped = 0


def on_unit_range(images: Tensor) -> Tensor:
    """Stored images as float32 on [0, 1]."""
    return images / 255 if images.dtype == torch.uint8 else images.float()


def in_order(images: np.ndarray, device: torch.device | str, limit: int) -> Iterator[Tensor]:
    """One pass over at most `limit` evenly spaced images, as batches in [0, 1]."""
    chosen = evenly_spaced(images, limit)
    size = max(1, 2**23 // images[0].size)
    for start in range(0, len(chosen), size):
        yield on_unit_range(torch.tensor(chosen[start : start + size], device=device))


def evenly_spaced(images: np.ndarray, limit: int) -> np.ndarray:
    return images[:: -(-len(images) // limit)]
