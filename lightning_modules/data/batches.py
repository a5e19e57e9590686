"""The endless stream of training batches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from ganprior.errors import InputError
from ganprior.runtime.seeds import stream

# Resampling overshoots [0, 1] by less than this. Normalising to [−1, 1] goes far beyond it.
OVERSHOOT = 0.25


@dataclass(eq=False)
class TrainingBatches:
    """Shuffled batches of stored images, (B, C, H, W).

    A batch follows from the seed, the step and the rank alone, so a resumed run goes on with the
    very images that it would have seen.

    Attributes:
        epoch_length: Batches before the images are shuffled again. By default, one pass.
        repeats: Whether every epoch is the first one again.
    """

    images: np.ndarray
    batch_size: int
    seed: int
    trainer: Trainer
    epoch_length: int | None = None
    repeats: bool = False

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
        length = min(steps, self.epoch_length or steps)
        done = self.trainer.global_step * self.trainer.accumulate_grad_batches
        first_epoch, skipped = divmod(done, length)
        for epoch in count(first_epoch):
            size = max(len(self.images), per_step)  # A tiny dataset repeats to fill a step.
            draws = stream("order", self.seed, 0 if self.repeats else epoch)
            order = torch.randperm(size, generator=draws)
            order = (order[: length * per_step] % len(self.images)).to(device)
            yield from order.view(length, world, self.batch_size)[skipped:, rank]
            skipped = 0


def on_unit_range(images: Tensor) -> Tensor:
    """Stored images as float32 on [0, 1]."""
    return images / 255 if images.dtype == torch.uint8 else images.float()


def images_in(batch: Any) -> Tensor:
    """The images of a loader's batch, on [0, 1]. It may be `(images, labels)`, or have "image"."""
    if isinstance(batch, Mapping):
        batch = batch.get("image")
    images = batch[0] if isinstance(batch, list | tuple) else batch
    if not isinstance(images, Tensor) or images.ndim != 4:
        raise InputError(
            "a batch must be images of shape (B, C, H, W), a tuple that begins with them, "
            'or a dictionary with them under "image"'
        )
    return on_unit_range(images)


def require_unit_range(images: Tensor) -> None:
    low, high = (float(each) for each in images.aminmax())
    if not -OVERSHOOT <= low <= high <= 1 + OVERSHOOT:
        raise InputError(
            f"images must be bytes, or floats on [0, 1], but these span {low:.3g} to {high:.3g}; "
            "leave out any normalisation"
        )


def in_order(images: np.ndarray, device: torch.device | str, limit: int) -> Iterator[Tensor]:
    """One pass over at most `limit` evenly spaced images, as batches in [0, 1]."""
    chosen = evenly_spaced(images, limit)
    size = max(1, 2**23 // images[0].size)
    for start in range(0, len(chosen), size):
        yield on_unit_range(torch.tensor(chosen[start : start + size], device=device))


def evenly_spaced(images: np.ndarray, limit: int) -> np.ndarray:
    return images[:: -(-len(images) // limit)]
