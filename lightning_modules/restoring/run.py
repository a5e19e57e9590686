"""One run of `restore`: read each file, solve alike ones together, write and report."""

import logging
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from PIL import Image
from tqdm import tqdm

from ganprior import InputError, Solution, Status, solve
from ganprior.restoring.restore import restore
from ganprior.solvers.presets import find_preset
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
                self._write(item, solution, row, outputs)
            except (InputError, OSError) as error:
                self._fail(item.source, error)

    def _write(self, item: Item, solution: Solution, row: int, outputs: Outputs) -> None:
        if (status := solution.status[row]) == Status.DIVERGED:
            raise InputError("the solver diverged; check the scale of the measurements")
        images = solution.x[row].cpu().reshape(-1, *solution.x.shape[-3:])
        stems = item.stem, f"{item.stem}-second"
        written = [outputs.write(item.source, *each) for each in zip(stems, images, strict=False)]
        if self.settings.sheet:
            outputs.add_to_sheet([item.y, *images] if item.damage else images)
        facts = [self._misfit(item) if status == Status.MISFIT else str(status)]
        facts += _estimates(solution, row)
        log.info(f"{item.source} → {', '.join(map(str, written))}: {'; '.join(facts)}")

    def _misfit(self, item: Item) -> str:
        advice, dataset = ADVICE.get(self.settings.problem, ""), item.prior.info.get("dataset")
        return f"misfit for a prior of {dataset} images: {advice}is --prior right, and the crop?"

    def _fail(self, path: Path, error: Exception) -> None:
        self.failed.add(path)
        log.error(f"error: {error}" if str(path) in str(error) else f"error: {path}: {error}")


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


def _estimates(solution: Solution, row: int) -> list[str]:
    facts = [] if solution.noise is None else [f"noise {solution.noise[row]:.3f}"]
    if solution.alpha is not None:
        alpha = solution.alpha[row]
        lines = (" ".join(f"{value:.2f}" for value in line) for line in torch.atleast_2d(alpha))
        facts.append(
            f"weights {next(lines)}" if alpha.ndim < 2 else "\n  ".join(["kernel", *lines])
        )
    return facts
