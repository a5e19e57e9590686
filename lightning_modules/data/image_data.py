"""What every dataset provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from ganprior.errors import InputError
from ganprior.runtime.seeds import stream
from lightning_modules.data.batches import TrainingBatches, on_unit_range

Split = Literal["train", "validation", "test"]
DEFAULT_FOLDER = Path("data")


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Images, (B, C, H, W) in [0, 1], and the id of each. A mixture adds each one's partner."""

    images: Tensor
    ids: Sequence[str]
    partners: Tensor | None = None

    @property
    def examples(self) -> list[slice]:
        """A batch of each shape."""
        return [slice(1)]

    def batches(self, size: int) -> list[slice]:
        return [slice(start, start + size) for start in range(0, len(self.ids), size)]

    def part(self, rows: slice) -> Self:
        partners = None if self.partners is None else self.partners[rows]
        return replace(self, images=self.images[rows], ids=self.ids[rows], partners=partners)


class ImageData(LightningDataModule, ABC):
    """Training, validation and test images of one shape.

    Args:
        folder: Where the dataset is. None means `data` in the working folder.
        image_shape: (C, H, W).
        batch_size: Training images a step, on each device.
        validation_images: How many to project while training, at most.
        seed: Fixes the order of the training images.
    """

    # What a prior for any size is tested on. None if the images have no one shape.
    own_shape: ClassVar[tuple[int, int, int] | None] = None

    def __init__(
        self,
        folder: Path | None,
        image_shape: tuple[int, int, int],
        batch_size: int = 64,
        validation_images: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if folder is not None and not folder.exists():
            raise InputError(f"the data folder {folder} does not exist")
        self.folder = folder
        self.image_shape = image_shape
        self.batch_size = batch_size
        self.validation_images = validation_images
        self.seed = seed
        # See `TrainingBatches`.
        self.epoch_length: int | None = None
        self.repeats = False

    @abstractmethod
    def training_images(self) -> np.ndarray:
        """(N, C, H, W) bytes, or floats on [0, 1], in memory or mapped from disk."""

    @abstractmethod
    def first_images(self, split: Split, count: int) -> tuple[np.ndarray, list[str]]:
        """Up to `count` held-out images, stored in the same way, and their ids."""

    def held_out(self, split: Split, count: int) -> HeldOut:
        """The first `count` images of a split, or all that it has."""
        images, ids = self.first_images(split, count)
        return HeldOut(on_unit_range(torch.tensor(images)), ids)

    @cached_property
    def training_set(self) -> np.ndarray:
        """`training_images`, read once."""
        return self.training_images()

    def prepare_data(self) -> None:
        """Download or decode the training images."""
        _ = self.training_set

    def train_dataloader(self) -> TrainingBatches | DataLoader:
        """The endless stream, which resumes exactly, if the Trainer counts steps and not epochs."""
        images: Any = self.training_set
        if self.trainer and self.trainer.check_val_every_n_epoch is None:
            return TrainingBatches(
                images, self.batch_size, self.seed, self.trainer, self.epoch_length, self.repeats
            )
        return DataLoader(
            images,
            self.batch_size,
            shuffle=True,
            collate_fn=_stacked,
            drop_last=len(images) > self.batch_size,
            generator=stream("order", self.seed),
        )

    def val_dataloader(self) -> DataLoader:
        images = self.held_out("validation", self.validation_images).images
        return DataLoader([images], batch_size=None, generator=torch.Generator())  # type: ignore[arg-type]


def _stacked(images: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(images))
