"""From an input file to what a solver needs: its measurements, its damage and its prior."""

from argparse import Namespace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ganprior import InputError, Prior, load_prior
from ganprior.errors import first_line
from ganprior.images import image_size
from ganprior.operators import Matrix
from ganprior.priors import Product
from ganprior.restoring.damages import Damage
from lightning_modules.restoring import inputs

DIGIT_SIZE = [28, 28]


class Item(NamedTuple):
    """One measured image. Raw measurements have no `damage`."""

    source: Path
    stem: str
    y: Tensor
    prior: Prior
    damage: Damage | None


class Reader:
    def __init__(self, settings: Namespace) -> None:
        self.settings = settings
        self.prior = cache(self._load)
        self.matrix = Matrix(inputs.read_array(settings.matrix, (2,))) if settings.matrix else None
        self.damage_of = None if self.matrix else inputs.damage_of(settings)

    def read(self, path: Path) -> list[Item]:
        if not path.is_file():
            raise InputError(
                "it holds nothing to restore" if path.is_dir() else "it does not exist"
            )
        if self.matrix:
            prior = self._prior_for(digits=self.matrix.matrix.shape[1] == 28 * 28)
            y = inputs.read_array(path, (1, 2))
            y = y[:, 0] if y.shape == (len(self.matrix.matrix), 1) else y
            if y.ndim == 1:
                return [Item(path, path.stem, y, prior, None)]
            return [Item(path, f"{path.stem}-{n}", row, prior, None) for n, row in enumerate(y)]
        assert self.damage_of is not None
        colour = self.settings.problem == "colorize"
        size = [(self.settings.factor or 1) * side for side in image_size(path)]
        prior = self._prior_for(digits=size == DIGIT_SIZE and not colour)
        y = inputs.read_pixels(path, 1 if colour else prior.image_shape[-3])
        return [Item(path, path.stem, y, prior, self.damage_of(y))]

    def _prior_for(self, digits: bool) -> Prior:
        return self.prior(self.settings.prior or ("mnist-fc" if digits else "celeba-dcgan"))

    def _load(self, name: str) -> Prior:
        prior = load_prior(name)
        if self.settings.problem == "separate":
            second = self.settings.second_prior
            prior = Product(prior, load_prior(second) if second else prior)
        device = self.settings.device or ("cuda" if torch.cuda.is_available() else "cpu")
        try:
            return prior.to(device)
        except (AssertionError, RuntimeError) as error:
            raise InputError(f"cannot use --device {device}: {first_line(error)}") from error
