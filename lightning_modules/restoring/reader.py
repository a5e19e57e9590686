"""What `restore` reads: from its inputs to measurements, each with its damage and its prior."""

import logging
import math
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ganprior import InputError, Prior, load_prior
from ganprior.errors import first_line
from ganprior.files import arrays, images
from ganprior.files.page import (
    Page,
    Resolution,
    require_image_channels,
    require_within_limit,
    to_channels,
)
from ganprior.files.scale import Scale, choose_scale, extents_of
from ganprior.runtime.precision import require_supported
from ganprior.simulation import Damage, find_damage
from ganprior.simulation.frame import Size, resize
from ganprior.simulation.recognition import fits
from ganprior.simulation.restoration import restored_size, square_shape
from ganprior.simulation.scans import Scans
from ganprior.simulation.sensing import LARGEST_MATRIX

# Without --prior, an image gets the prior that is for its size if it fits that, and else the other.
DIGITS, FACES, PHOTOGRAPHS = "mnist-fc", "celeba-dcgan", "photo"
PRIOR_FOR_SIZE = {(28, 28): DIGITS, (64, 64): FACES}
PRIOR_FOR_COLUMNS = {28 * 28: DIGITS, 3 * 64 * 64: FACES}
# A result is converted to its file's type in bands of so many rows, to spare copies of the whole.
BAND_ROWS = 256
# Noise may pass [0, 1], so a whole range is allowed on each side. More would only throw the solver.
LOWEST, HIGHEST = -1, 2

log = logging.getLogger(__name__)


def list_inputs(settings: Namespace, option_files: list[Path], damage: Damage) -> list[Path]:
    """Each file once. A folder gives its images, but not the options' files or earlier results."""
    options = {path.resolve() for path in option_files}
    out, paths, others, results = settings.out.resolve(), [], [], []
    suffixes = arrays.SUFFIXES if damage.matrix else images.SUFFIXES
    suffixes = arrays.SUFFIXES | images.TIFF_SUFFIXES if isinstance(damage, Scans) else suffixes
    for given in settings.inputs:
        if not given.is_dir():
            paths.append(given)
            continue
        found, unread = images.list_files(given, suffixes)
        if given.resolve() in (out, *out.parents):
            earlier = {
                p for p in found + unread if out in p.resolve().parents and images.read_note(p)
            }
            found, unread = ([p for p in group if p not in earlier] for group in (found, unread))
            results += sorted(earlier)
        others += [path for path in unread if path.resolve() not in options]
        paths += [path for path in found if path.resolve() not in options] or [given]
    kind = "not images" if suffixes == images.SUFFIXES else "not arrays"
    for group, reason in (others, kind), (results, "earlier results"):
        if group:
            log.info(images.passed_over(group, reason))
    return list({path.resolve(): path for path in paths}.values())


class ImageFile:
    """A file's pages, which share one scale: as a solver sees them, and back in the file's terms.

    Args:
        scale: Overrides the one that the file's values suggest.
        missing: (H, W), True at pixels whose values mean nothing. All others are kept exactly.
    """

    def __init__(self, pages: list[Page], scale: Scale | None, missing: np.ndarray | None) -> None:
        self.pages, self.missing, self.given_scale = pages, missing, scale
        extents = extents_of(map(self._known_values, self.pages))
        if not np.isfinite(extents).all():
            raise InputError("it holds NaN or infinite values; mark them in a mask, and inpaint")
        self.scales = {
            dtype.char: scale or choose_scale(dtype, extents)
            for dtype in {page.colours.dtype for page in self.pages}
        }

    def measured(self, page: Page, channels: int) -> Tensor:
        """(C, H, W), on about [0, 1]."""
        require_image_channels(channels)
        values = self.scales[page.colours.dtype.char].to_unit(page.colours)
        values.clip(LOWEST, HIGHEST, out=values)
        if self.missing is not None:
            values[self.missing] = 0
        return torch.from_numpy(to_channels(values, channels)).permute(2, 0, 1).contiguous()

    def restored(self, page: Page, x: Tensor) -> Page:
        """x, (C, H, W), with the type, units, alpha, profile and resolution of `page`."""
        dtype, size = page.colours.dtype, (x.shape[1], x.shape[2])
        bands = (band.numpy() for band in x.permute(1, 2, 0).split(BAND_ROWS))
        colours = np.concatenate([self.scales[dtype.char].from_unit(band, dtype) for band in bands])
        if self.missing is not None and (len(x) == page.colours.shape[2] or page.is_grey):
            colours = np.where(self.missing[..., None], colours, page.colours[..., : len(x)])
        return replace(page if size == page.size else _enlarged(page, size), colours=colours)

    def deviations(self, page: Page, deviation: Tensor) -> Page:
        """Those of a result, (C, H, W), as floats in the units of `page`."""
        low, high = self.scales[page.colours.dtype.char]
        return Page(((high - low) * deviation).permute(1, 2, 0).numpy())

    def _known_values(self, page: Page) -> np.ndarray:
        if self.missing is None:
            return page.colours
        if page.size != self.missing.shape:
            sizes = (" × ".join(map(str, each[::-1])) for each in (page.size, self.missing.shape))
            raise InputError("it has {} pixels, but the mask has {}".format(*sizes))
        return page.colours[~self.missing]


def _enlarged(page: Page, size: Size) -> Page:
    """Alpha at a larger size, and the resolution at which the picture is as large on paper."""
    if page.alpha is not None:
        scale = Scale(float(page.alpha.min()), float(page.alpha.max()))
        alpha = resize(torch.from_numpy(scale.to_unit(page.alpha[None, None, ..., 0])), size)
        enlarged = scale.from_unit(alpha[0, 0, ..., None].clamp(0, 1).numpy(), page.alpha.dtype)
        page = replace(page, alpha=enlarged)
    if page.resolution:
        (across, down, unit), factor = page.resolution, size[0] / page.size[0]
        page = replace(page, resolution=Resolution(factor * across, factor * down, unit))
    return page


class Item(NamedTuple):
    """One measured image: a page of an image file, a slice of a scan, or a row of raw measurements.

    Attributes:
        y: (C, H, W) for a page, (m,) for a row, and as its operator gives it for a slice.
        prior_name: As --prior takes it.
        tag: What follows the source's stem in the result's name.
    """

    source: Path
    y: Tensor
    prior_name: str
    prior: Prior
    damage: Damage
    tag: str = ""
    file: ImageFile | None = None
    page: Page | None = None

    @property
    def guessed_scale(self) -> Scale | None:
        """The page's, unless it holds bytes, or the user gave one."""
        if not (self.file and self.page) or self.file.given_scale:
            return None
        dtype = self.page.colours.dtype
        return None if dtype == np.uint8 else self.file.scales[dtype.char]

    @property
    def has_own_units(self) -> bool:
        """Whether the picture may fill any part of its range, however small."""
        return isinstance(self.damage, Scans) or self.guessed_scale is not None


class Reader:
    """Reads the files of one run. A fault in the problem's options is raised at once."""

    def __init__(self, settings: Namespace) -> None:
        self.settings, self.load, self.prior = settings, cache(load_prior), cache(self._full_prior)
        self.damage = find_damage(settings.problem, **settings.options)
        if self.damage.matrix:
            self._refuse_transposed(*self.damage.matrix.matrix.shape)

    def read(self, path: Path) -> Iterator[Item]:
        if not arrays.split_name(path)[0].is_file():
            raise InputError(
                "it holds nothing to restore" if path.is_dir() else "it does not exist"
            )
        if isinstance(self.damage, Scans):
            return self._slices(path, self.damage)
        matrix = self.damage.matrix
        return self._rows(path, *matrix.matrix.shape) if matrix else self._pages(path)

    def _pages(self, path: Path) -> Iterator[Item]:
        damage, given_range = self.damage, self.settings.range
        file = ImageFile(
            images.read_pages(path), given_range and Scale(*given_range), damage.missing
        )
        names = [self.settings.prior or self._default_prior(file, page) for page in file.pages]
        pages = list(zip(file.pages, names, map(self.prior, names), strict=True))
        sizes = (restored_size(damage, page.size, prior) for page, _, prior in pages)
        require_within_limit("the restored image", sum(map(math.prod, sizes)))
        for page, name, prior in pages:
            channels = prior.image_shape[-3] if prior.image_shape else page.colours.shape[2]
            y = file.measured(page, 1 if damage.adds_colour else channels)
            yield Item(path, y, name, prior, damage.for_image(y), file=file, page=page)

    def _slices(self, path: Path, scans: Scans) -> Iterator[Item]:
        name = self.settings.prior or PHOTOGRAPHS
        measured, (channels, *size), damage = scans.read(path, prior := self.prior(name))
        require_image_channels(channels)
        require_within_limit("the restored stack", len(measured) * math.prod(size))
        blank = np.zeros((*size, channels), np.float32)
        # The results come in the data's units already, so this file's scale changes nothing.
        file = ImageFile([Page(blank) for _ in measured], Scale(0, 1), None)
        for y, page in zip(measured, file.pages, strict=True):
            yield Item(path, y, name, prior, damage, file=file, page=page)

    def _default_prior(self, file: ImageFile, page: Page) -> str:
        if not (name := PRIOR_FOR_SIZE.get(self.damage.restored_size(page.size))):
            return PHOTOGRAPHS
        prior, y = self.load(name), file.measured(page, page.colours.shape[2])
        suits = not self.damage.objection_to(prior) and fits(prior, y, self.damage.missing)
        return name if suits else PHOTOGRAPHS

    def _rows(self, path: Path, m: int, columns: int) -> Iterator[Item]:
        name = self._prior_for_matrix(m, columns)
        row_item = partial(Item, path, prior_name=name, prior=self.prior(name), damage=self.damage)
        y = arrays.read_array(path, (1, 2), LARGEST_MATRIX)
        # MATLAB and text files have no arrays of one axis, so there a single row is no batch.
        always_2d = arrays.split_name(path)[0].suffix.lower() in (".csv", ".mat", ".tsv")
        if y.shape in ((m,), (m, 1)) or (always_2d and y.shape == (1, m)):
            yield row_item(y.flatten())
        elif y.shape[-1] != m:
            fault = "which looks transposed" if len(y) == m else f"but the matrix has {m} rows"
            raise InputError(
                f"it is {tuple(y.shape)}, {fault}: each row must hold one image's {m} measurements"
            )
        else:
            yield from (row_item(row, tag=f"-{n}") for n, row in enumerate(y))

    def _refuse_transposed(self, rows: int, columns: int) -> None:
        own = self.prior(self._prior_for_matrix(rows, columns)).image_shape

        def is_image_size(values: int) -> bool:
            return values == math.prod(own) if own else square_shape(values) is not None

        if not is_image_size(columns) and is_image_size(rows):
            raise InputError(
                f"the matrix {self.settings.matrix} is {(rows, columns)}, which looks transposed: "
                f"it needs a row for each measurement, and a column for each of an image's {rows} "
                "values"
            )

    def _prior_for_matrix(self, rows: int, columns: int) -> str:
        """By default, that for its columns, or for its rows if it may be transposed."""
        if_transposed = PRIOR_FOR_COLUMNS.get(max(rows, columns), PHOTOGRAPHS)
        return self.settings.prior or PRIOR_FOR_COLUMNS.get(columns, if_transposed)

    def _full_prior(self, name: str) -> Prior:
        if objection := self.damage.objection_to(self.load(name)):
            raise InputError(f"the prior {name} {objection}")
        prior = self.damage.full_prior(self.load(name))
        device = self.settings.device or ("cuda" if torch.cuda.is_available() else "cpu")
        try:
            require_supported(torch.device(device))
            return prior.to(device)
        except (AssertionError, RuntimeError) as error:
            raise InputError(f"cannot use --device {device}: {first_line(error)}") from error
