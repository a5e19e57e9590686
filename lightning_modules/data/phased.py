"""Digits as complex images. The phase is synthetic: smooth, random, and unrelated to the digit."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ganprior.errors import InputError
from ganprior.simulation.simulation import uniform
from lightning_modules.data.image_data import ImageData, Split
from lightning_modules.data.mnist import MnistData


def with_phase(x: Tensor, ids: Sequence[str]) -> Tensor:
    """Grey images → their real and imaginary parts, each mapped from [−1, 1] to [0, 1].

    The phase is an offset, two slopes and a bowl, drawn from the image's id.
    """
    if x.shape[1] != 1:
        raise InputError("only grey images can be given a phase")
    down, across = torch.meshgrid(*(torch.linspace(-1, 1, n) for n in x.shape[2:]), indexing="ij")
    shapes = torch.stack([torch.ones_like(down), down, across, down**2 + across**2])
    weights = uniform("phase", ids, 0, (-math.pi, math.pi), (-1.5, 1.5), (-1.5, 1.5), (-1, 1))
    phase = torch.tensordot(weights, shapes, 1).to(x.device)
    return 0.5 + x * torch.stack([phase.cos(), phase.sin()], 1) / 2


class PhasedMnistData(ImageData):
    own_shape = 2, 28, 28

    def training_images(self) -> np.ndarray:
        return self._training

    def first_images(self, split: Split, count: int) -> tuple[np.ndarray, list[str]]:
        images, ids = self._digits.first_images(split, count)
        return _phased(images, ids), ids

    @cached_property
    def _digits(self) -> MnistData:
        channels, height, width = self.image_shape
        if channels != 2:
            raise InputError("complex digits need an architecture with 2 channels")
        return MnistData(self.folder, (1, height, width))

    @cached_property
    def _training(self) -> np.ndarray:
        images = self._digits.training_images()
        return _phased(images, [f"train-{n}" for n in range(len(images))])


def _phased(images: np.ndarray, ids: Sequence[str]) -> np.ndarray:
    return (255 * with_phase(torch.tensor(images) / 255, ids)).round().byte().numpy()
