"""One run of `restore`: read each file, solve alike ones together, write and report."""

import logging
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from ganprior import InputError, Solution, Status, solve
from ganprior.files.page import Page
from ganprior.restoring.restore import restore
from ganprior.solvers.presets import find_preset
from lightning_modules.reporting.pictures import to_picture
from lightning_modules.restoring import inputs
from lightning_modules.restoring.outputs import Outputs
from lightning_modules.restoring.reader import Item, Reader

BATCH_IMAGES = 32
BATCH_VALUES = 2**24
ADVICE = {
    "inpaint": "is the hole white in the mask, and ",
    "sensing": "are the measurements of an image on [0, 1], and ",
}

log = logging.getLogger(__name__)


def restore_files(settings: Namespace) -> None:
    """Raises `InputError` at the end if any file failed."""
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # The limit is ours.
    logging.getLogger("tifffile").disabled = True  # It would repeat our errors.
    run = Run(settings)
    paths = inputs.list_inputs(settings)
    outputs = Outputs(settings.out, settings.problem, [*paths, *inputs.option_files(settings)])
    with tqdm(total=len(paths), desc="Restoring", unit="file") as bar:
        for batch in _batches(run.items(paths)):
            run.restore(batch, outputs)
            bar.update(paths.index(batch[-1].source, bar.n - 1 if bar.n else 0) + 1 - bar.n)
    if settings.sheet and outputs.sheet:
        log.info(f"Before and after: {outputs.write_sheet()}")
    if run.failed:
        raise InputError(f"{len(run.failed)} of {len(paths)} inputs failed")


class Run:
    def __init__(self, settings: Namespace) -> None:
        self.settings = settings
        self.failed: set[Path] = set()
        # For each file whose last page is still to come: each page's results, and its report.
        self.unfinished: dict[Path, list[tuple[list[Page], list[str]]]] = {}
        self.reader = Reader(settings)
        if settings.out.exists() and not settings.out.is_dir():
            raise InputError(f"--out {settings.out} is not a folder")
        if settings.prior:  # A fault that every file would share shows once, now.
            find_preset(settings.solver, self.reader.prior(settings.prior))

    def items(self, paths: Iterable[Path]) -> Iterator[Item]:
        for path in paths:
            try:
                yield from self.reader.read(path)
            except InputError as error:
                self._fail(path, error)

    def restore(self, batch: list[Item], outputs: Outputs) -> None:
        first, y = batch[0], torch.stack([item.y for item in batch])
        solver, seed = self.settings.solver, self.settings.seed
        try:
            if first.damage:
                solution = restore(y, first.damage, first.prior, solver, seed)
            else:
                assert self.reader.matrix is not None
                solution = solve(y, self.reader.matrix, first.prior, solver, seed=seed)
        except InputError as error:
            for source in dict.fromkeys(item.source for item in batch):
                self._fail(source, error)
            return
        for row, item in enumerate(batch):
            try:
                self._collect(item, solution, row, outputs)
            except (InputError, OSError) as error:
                self._fail(item.source, error)

    def _collect(self, item: Item, solution: Solution, row: int, outputs: Outputs) -> None:
        """Keep one image's result, and write its file once every page is there."""
        if item.file and item.source in self.failed:
            return
        if (status := solution.status[row]) == Status.DIVERGED:
            raise InputError("the solver diverged; check the scale of the measurements")
        images = solution.x[row].cpu().reshape(-1, *solution.x.shape[-3:])
        if self.settings.sheet:
            outputs.add_to_sheet([item.y, *images] if item.damage else images)
        facts = [self._misfit(item) if status == Status.MISFIT else str(status)]
        facts += _conversions(item, images.shape[1]) + _estimates(solution, row)
        done = self.unfinished.setdefault(item.source, [])
        done.append(([self._page(item, x) for x in images], facts))
        if not item.file or len(done) == len(item.file.pages):
            self._write(item, outputs)

    def _page(self, item: Item, x: Tensor) -> Page:
        if not (item.file and item.page):
            return Page(np.atleast_3d(np.asarray(to_picture(x))))
        if item.page.colours.shape[2] == 1 and self.settings.problem != "colorize":
            x = x.mean(0, keepdim=True)
        return item.file.restored(item.page, x)

    def _write(self, item: Item, outputs: Outputs) -> None:
        results, facts = zip(*self.unfinished.pop(item.source), strict=True)
        files = zip((item.tag, f"{item.tag}-second"), zip(*results, strict=True), strict=False)
        written = [outputs.write(item.source, tag, pages) for tag, pages in files]
        lines = ["; ".join(each) for each in facts]
        if len(lines) > 1:
            lines = [f"{len(lines)} pages", *(f"  {n}: {line}" for n, line in enumerate(lines, 1))]
        names = f"{item.source} → {', '.join(map(str, written))}"
        log.info(f"{names}: " + "\n".join(lines))

    def _misfit(self, item: Item) -> str:
        advice, dataset = ADVICE.get(self.settings.problem, ""), item.prior.info.get("dataset")
        return f"misfit for a prior of {dataset} images: {advice}is --prior right, and the crop?"

    def _fail(self, path: Path, error: Exception) -> None:
        self.failed.add(path)
        self.unfinished.pop(path, None)
        message = str(error) if str(path) in str(error) else f"{path}: {error}"
        log.error(f"error: {message}")


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    for item in items:
        full = len(batch) >= min(BATCH_IMAGES, BATCH_VALUES / item.y.numel())
        if batch and (full or _kind(item) != _kind(batch[0])):
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch


def _kind(item: Item) -> tuple:
    return item.y.shape, item.prior, item.damage


def _conversions(item: Item, channels: int) -> list[str]:
    """What the user would not guess: the scale of a deep page, and a loss of colour."""
    if not (item.file and item.page):
        return []
    dtype, facts = item.page.colours.dtype, []
    if dtype != np.uint8:
        facts.append("range {:g} to {:g}".format(*item.file.scales[dtype.char]))
    if channels == 1 and not item.page.is_grey:
        facts.append("made grey, since the prior is grey")
    return facts


def _estimates(solution: Solution, row: int) -> list[str]:
    facts = [] if solution.noise is None else [f"noise {solution.noise[row]:.3f}"]
    if solution.alpha is not None:
        alpha = solution.alpha[row]
        lines = (" ".join(f"{value:.2f}" for value in line) for line in torch.atleast_2d(alpha))
        facts.append(
            f"weights {next(lines)}" if alpha.ndim < 2 else "\n  ".join(["kernel", *lines])
        )
    return facts
