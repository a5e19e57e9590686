"""From an input file to what a solver needs: its measurements, its damage and its prior."""

import math
from argparse import Namespace
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ganprior import InputError, Prior, load_prior
from ganprior.errors import first_line
from ganprior.files.arrays import read_array, split_name
from ganprior.files.masks import read_mask
from ganprior.files.page import Page, require_within_limit
from ganprior.files.scale import Scale
from ganprior.operators import Matrix
from ganprior.priors import Product
from ganprior.restoring.damages import Damage
from ganprior.simulation.sensing import LARGEST_MATRIX
from lightning_modules.restoring import inputs
from lightning_modules.restoring.image_file import ImageFile

DIGIT_SIDE = 28


class Item(NamedTuple):
    """One measured image: a page of an image file, or a row of raw measurements.

    Args:
        tag: What follows the source's stem in the result's name.
    """

    source: Path
    y: Tensor
    prior: Prior
    tag: str = ""
    damage: Damage | None = None
    file: ImageFile | None = None
    page: Page | None = None


class Reader:
    def __init__(self, settings: Namespace) -> None:
        self.settings = settings
        self.prior = cache(self._load)
        self.missing = read_mask(settings.mask) if settings.mask else None
        self.matrix = self._read_matrix(settings.matrix) if settings.matrix else None
        self.damage_of = None if self.matrix else inputs.damage_of(settings, self.missing)

    def read(self, path: Path) -> Iterator[Item]:
        if not split_name(path)[0].is_file():
            raise InputError(
                "it holds nothing to restore" if path.is_dir() else "it does not exist"
            )
        return self._rows(path, self.matrix.matrix) if self.matrix else self._pages(path)

    def _pages(self, path: Path) -> Iterator[Item]:
        assert self.damage_of is not None
        settings, colorize = self.settings, self.settings.problem == "colorize"
        file = ImageFile(path, settings.range and Scale(*settings.range), self.missing)
        sides = {(settings.factor or 1) * side for page in file.pages for side in page.size}
        prior = self._prior_for(digits=sides == {DIGIT_SIDE} and not colorize)
        channels, _, side = prior.image_shape[-3:]
        for number, page in enumerate(file.pages):
            y = file.measured(page, 1 if colorize else channels)
            damage = self.damage_of(y)
            if number == 0:  # All pages are enlarged by the same rule.
                pixels = sum(math.prod(damage.restored_size(p.size, side)) for p in file.pages)
                require_within_limit("the restored image", pixels)
            yield Item(path, y, prior, "", damage, file, page)

    def _rows(self, path: Path, matrix: Tensor) -> Iterator[Item]:
        prior, m = self._prior_for(digits=matrix.shape[1] == DIGIT_SIDE**2), len(matrix)
        y = read_array(path, (1, 2), LARGEST_MATRIX)
        # MATLAB and text files have no arrays of one axis, so there a single row is no batch.
        is_row = len(y) == 1 and split_name(path)[0].suffix.lower() in (".csv", ".mat", ".tsv")
        if y.ndim == 1 or y.shape == (m, 1) or is_row:
            yield Item(path, y.flatten(), prior)
        elif y.shape[1] != m == len(y):
            raise InputError(
                f"it is {tuple(y.shape)}, which looks transposed: "
                f"each row must hold one image's {m} measurements"
            )
        else:
            yield from (Item(path, row, prior, f"-{n}") for n, row in enumerate(y))

    def _read_matrix(self, path: Path) -> Matrix:
        matrix = read_array(path, (2,), LARGEST_MATRIX)
        rows, columns = matrix.shape
        if self._values_of_an_image(columns) != columns and self._values_of_an_image(rows) == rows:
            raise InputError(
                f"the matrix {path} is {(rows, columns)}, which looks transposed: it needs a row "
                f"for each measurement, and a column for each of an image's {rows} values"
            )
        return Matrix(matrix)

    def _values_of_an_image(self, columns: int) -> int:
        """For the prior that a matrix of so many columns gets."""
        return math.prod(self._prior_for(digits=columns == DIGIT_SIDE**2).image_shape)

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
