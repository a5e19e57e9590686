"""One run of `restore`: read each file, solve alike ones together, write and report."""

import errno
import logging
import math
import os
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby, islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from ganprior import InputError, Solution, Status
from ganprior.files.arrays import split_name
from ganprior.files.images import read_note, suffix_for, write_pages
from ganprior.files.page import Page
from ganprior.files.scale import Scale
from ganprior.runtime.seeds import derive_seed
from ganprior.runtime.tiling import Progress
from ganprior.simulation import restore
from ganprior.simulation.frame import Frame
from ganprior.simulation.scans import Scans
from ganprior.simulation.table import restorable
from ganprior.solvers.presets import find_solver
from lightning_modules.reporting.pictures import grid, to_picture
from lightning_modules.restoring.reader import Item, Reader, list_inputs

# Files are written after each batch, so it is kept short, and to 64 MiB of float32 at full size.
BATCH_IMAGES, BATCH_VALUES = 32, 2**24
# Enough rows to judge a run by, in cells of twice a face's side, and still a small picture.
SHEET_ROWS, SHEET_SIDE = 100, 128
# What follows the stem, for a result and for the second image of a mixture.
TAGS = "", "-second"
# A larger kernel's taps would flood the terminal, so only its size is shown.
LARGEST_SHOWN_KERNEL = 7
# Files are counted in fractions, since the bar also moves inside an image.
BAR_FORMAT = "{l_bar}{bar}| {n:.2f}/{total} files [{elapsed}<{remaining}]"
LONGEST_NAME = 255  # In bytes, on the usual file systems.
# Every later file would fail in the same way, so these end the run.
DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG

log = logging.getLogger(__name__)


def restore_files(settings: Namespace) -> None:
    """Raises `InputError` at the end if any file failed."""
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # The limit is ours.
    logging.getLogger("tifffile").disabled = True  # It would repeat our errors.
    run = Run(settings)
    option_files = [split_name(v)[0] for v in settings.options.values() if isinstance(v, Path)]
    paths = list_inputs(settings, option_files, run.reader.damage)
    outputs = Outputs(settings.out, settings.problem, [*paths, *option_files])
    numbers = {path: number for number, path in enumerate(paths)}
    with tqdm(total=len(paths), desc="Restoring", bar_format=BAR_FORMAT, miniters=0) as bar:
        for batch in _batches(run.items(paths)):
            progress = _progress_up_to(bar, numbers[batch[-1].source] + _share_of_file(batch[-1]))
            run.restore(batch, outputs, progress)
            progress(1)
        _progress_up_to(bar, len(paths))(1)
    if settings.sheet and outputs.sheet:
        log.info(f"Before and after: {outputs.write_sheet()}")
    if run.failed:
        raise InputError(f"{len(run.failed)} of {len(paths)} inputs failed")


def _progress_up_to(bar: tqdm, end: float) -> Progress:
    """Shares that sum to 1 move the bar from where it is to `end`, and none moves it beyond."""
    length = end - bar.n
    return lambda share: bar.update(min(share * length, end - bar.n))


def _share_of_file(item: Item) -> float:
    """How much of its file is done, once this item is."""
    pages = item.file.pages if item.file else [item.page]
    return (pages.index(item.page) + 1) / len(pages)  # type: ignore[arg-type]


class Outputs:
    """Image files in `folder`. Each notes its origin, and only the same origin replaces it."""

    def __init__(self, folder: Path, problem: str, inputs: Iterable[Path]) -> None:
        self.folder, self.problem = folder, problem
        self.inputs = {path.resolve() for path in inputs}
        self.sheet: list[Tensor] = []

    def write(self, source: Path, tag: str, pages: Sequence[Page]) -> Path:
        """Under the source's stem, followed by `tag`."""
        return self._save(split_name(source)[0].stem, tag, pages, os.fspath(source.resolve()))

    def add_to_sheet(self, images: Iterable[Tensor]) -> None:
        if len(self.sheet) < SHEET_ROWS:
            cells = (Frame((x.shape[1], x.shape[2]), SHEET_SIDE).place(x[None]) for x in images)
            self.sheet.append(torch.cat([cell.expand(1, 3, -1, -1) for cell in cells]))

    def write_sheet(self) -> Path:
        return self._save("sheet", "", [Page(np.asarray(grid(self.sheet)))], "the sheet")

    def _save(self, stem: str, tag: str, pages: Sequence[Page], source: str) -> Path:
        origin, suffix = f"{derive_seed(self.problem, source, stem + tag):016x}", suffix_for(pages)
        endings = (f"{tag}-{n}{suffix}" if n > 1 else tag + suffix for n in count(1))
        paths = (self.folder / _name_that_fits(stem, ending) for ending in endings)
        path = next(path for path in paths if self._is_free(path, origin))
        write_pages(path, pages, origin)
        return path

    def _is_free(self, path: Path, origin: str) -> bool:
        replaceable = not os.path.lexists(path) or read_note(path) == origin
        return replaceable and path.resolve() not in self.inputs


def _name_that_fits(stem: str, ending: str) -> str:
    while len(os.fsencode(stem + ending)) > LONGEST_NAME:
        stem = stem[:-1]
    return stem + ending


class Run:
    """The state of one run. A file that fails is reported, and the others go on."""

    def __init__(self, settings: Namespace) -> None:
        self.settings = settings
        self.failed: set[Path] = set()
        # For each file whose last page is yet to come: each page's results, and its report.
        self.unfinished: dict[Path, list[tuple[dict[str, Page], list[str]]]] = {}
        self.reader = Reader(settings)
        if settings.out.exists() and not settings.out.is_dir():
            raise InputError(f"--out {settings.out} is not a folder")
        if settings.prior:  # A fault that every file would share shows once, now.
            find_solver(settings.solver, self.reader.prior(settings.prior))

    def items(self, paths: Iterable[Path]) -> Iterator[Item]:
        for path in paths:
            try:
                yield from self.reader.read(path)
            except InputError as error:
                self._fail(path, error)

    def restore(self, batch: list[Item], outputs: Outputs, progress: Progress) -> None:
        try:
            solution = self._solve(batch, progress)
        except InputError as error:
            for source in dict.fromkeys(item.source for item in batch):
                self._fail(source, error)
            return
        for row, item in enumerate(batch):
            try:
                self._collect(item, solution, row, outputs)
            except (InputError, OSError) as error:
                if isinstance(error, OSError) and error.errno in DISK_FULL:
                    raise
                self._fail(item.source, error)

    def _solve(self, batch: list[Item], progress: Progress) -> Solution:
        first, settings = batch[0], self.settings
        wishes = {"samples": int(settings.uncertainty), "sharpness": settings.sharpness}
        wished = {name: value for name, value in wishes.items() if value}
        solver, seed = find_solver(settings.solver, first.prior, **wished), settings.seed
        y = torch.stack([item.y for item in batch]) if len(batch) > 1 else first.y[None]
        if not (isinstance(first.damage, Scans) and first.page):
            page, guessed = first.page, first.guessed_scale
            return restore(y, first.damage, first.prior, solver, seed, page, progress, guessed)
        shape, scale = (first.page.colours.shape[2], *first.page.size), settings.range
        options = {"solver": solver, "seed": seed}
        return first.damage.restore(y, shape, first.prior, scale and Scale(*scale), **options)

    def _collect(self, item: Item, solution: Solution, row: int, outputs: Outputs) -> None:
        """Keep one image's result, and write its file once every page is there."""
        if item.file and item.source in self.failed:
            return
        if (status := solution.status[row]) == Status.DIVERGED:
            raise InputError("the solver diverged; check the scale of the measurements")
        images = solution.x[row].cpu().reshape(-1, *solution.x.shape[-3:])
        if self.settings.sheet:
            outputs.add_to_sheet(_previews(item, images))
        facts = [f"prior {item.prior_name}"]
        facts += [self._misfit(item) if status == Status.MISFIT else str(status)]
        facts += [*_conversions(item, images.shape[1]), *item.damage.findings]
        facts += _estimates(solution, row, own_units=item.has_own_units)
        done = self.unfinished.setdefault(item.source, [])
        pages = {tag: self._page(item, x) for tag, x in zip(TAGS, images, strict=False)}
        if solution.deviation is not None:
            deviations = zip(TAGS, solution.deviation[row].cpu().view_as(images), strict=False)
            pages |= {f"{tag}-uncertainty": _deviations(item, each) for tag, each in deviations}
        done.append((pages, facts))
        if not item.file or len(done) == len(item.file.pages):
            self._write(item, outputs)

    def _page(self, item: Item, x: Tensor) -> Page:
        if not (item.file and item.page):
            return Page(np.atleast_3d(np.asarray(to_picture(x))))
        return item.file.restored(item.page, _grey_as_given(item, item.page, x))

    def _write(self, item: Item, outputs: Outputs) -> None:
        results, facts = zip(*self.unfinished.pop(item.source), strict=True)
        files = {tag: [pages[tag] for pages in results] for tag in results[0]}
        written = [outputs.write(item.source, item.tag + tag, files[tag]) for tag in files]
        lines = ["; ".join(each) for each in facts]
        if len(lines) > 1:
            lines = [f"{len(lines)} pages", *(f"  {n}: {line}" for n, line in enumerate(lines, 1))]
        names = f"{item.source} → {', '.join(map(str, written))}"
        log.info(f"{names}: " + "\n".join(lines))

    def _misfit(self, item: Item) -> str:
        advice, dataset = restorable()[self.settings.problem].advice, item.prior.info.get("dataset")
        questions = ", and ".join(filter(None, [advice, "is --prior right, and the crop?"]))
        prior = f"a prior of {dataset} images" if dataset else "this prior"
        return f"misfit for {prior}: {questions}"

    def _fail(self, path: Path, error: Exception) -> None:
        if path not in self.failed:  # A file that spans batches may fail in each.
            log.error(f"error: {error}" if str(path) in str(error) else f"error: {path}: {error}")
        self.failed.add(path)
        self.unfinished.pop(path, None)


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Runs of neighbours of one shape, prior and damage. A prior for any size takes each alone."""
    for (shape, prior, damage), alike in groupby(items, lambda i: (i.y.shape, i.prior, i.damage)):
        together = prior.image_shape and not isinstance(damage, Scans)
        size = min(BATCH_IMAGES if together else 1, math.ceil(BATCH_VALUES / shape.numel()))
        while batch := list(islice(alike, size)):
            yield batch


def _previews(item: Item, images: Tensor) -> list[Tensor]:
    """Before, if that is an image, and after. Values in a user's own units are stretched."""
    shown = [item.y, *images] if item.file and not isinstance(item.damage, Scans) else list(images)
    if not item.has_own_units:
        return shown
    low, high = np.percentile(images, [0.5, 99.5]).tolist()  # Not the extremes, for a hot pixel.
    return [((each - low) / (high - low or 1)).clamp(0, 1) for each in shown]


def _deviations(item: Item, deviation: Tensor) -> Page:
    if not (item.file and item.page):  # Its result has 8 bits.
        return Page(255 * deviation.permute(1, 2, 0).numpy())
    return item.file.deviations(item.page, _grey_as_given(item, item.page, deviation))


def _grey_as_given(item: Item, page: Page, x: Tensor) -> Tensor:
    stays_grey = page.colours.shape[2] < len(x) and not item.damage.adds_colour
    return x.mean(0, keepdim=True) if stays_grey else x


def _conversions(item: Item, channels: int) -> list[str]:
    """What the user would not guess: the scale of a deep page, and a loss of colour."""
    if not (item.file and item.page) or isinstance(item.damage, Scans):
        return []
    dtype, facts = item.page.colours.dtype, []
    if dtype != np.uint8:
        # Seven digits are all that float32 holds, and twenty hold any integer.
        digits, (low, high) = 7 if dtype.kind == "f" else 20, item.file.scales[dtype.char]
        facts.append(f"range {low:.{digits}g} to {high:.{digits}g}")
    if channels == 1 and not item.page.is_grey:
        facts.append("made grey, since the prior is grey")
    return facts


def _estimates(solution: Solution, row: int, own_units: bool) -> list[str]:
    """What the solver estimated beside the image: the noise, and a kernel or weights."""
    facts = []
    if solution.noise is not None:
        facts.append(f"noise {solution.noise[row]:{'.3g' if own_units else '.3f'}}")
    return facts if solution.alpha is None else [*facts, _parameters(solution.alpha[row])]


def _parameters(alpha: Tensor) -> str:
    lines = (" ".join(f"{value:.2f}" for value in line) for line in torch.atleast_2d(alpha))
    if alpha.ndim < 2:
        return f"weights {next(lines)}"
    if alpha.numel() == 1:
        return "no kernel found, so left as it was"
    if max(alpha.shape) > LARGEST_SHOWN_KERNEL:
        return f"kernel of {alpha.shape[1]} × {alpha.shape[0]} pixels"
    return "\n  ".join(["kernel", *lines])
