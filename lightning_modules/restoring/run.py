"""One run of `restore`: read each file, solve alike ones together, write and report."""

import logging
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from ganprior import InputError, Prior, Solution, Status, load_prior, solve
from ganprior.errors import first_line
from ganprior.images import image_size
from ganprior.operators import Matrix
from ganprior.priors import Product
from ganprior.restoring.damages import Damage
from ganprior.restoring.restore import restore
from ganprior.solvers.presets import find_preset
from lightning_modules.restoring import inputs
from lightning_modules.restoring.outputs import Outputs

BATCH_IMAGES = 32
BATCH_VALUES = 2**24
DIGIT_SIZE = [28, 28]
ADVICE = {
    "inpaint": "is the hole white in the mask, and ",
    "sensing": "are the measurements of an image on [0, 1], and ",
}

log = logging.getLogger(__name__)


class Item(NamedTuple):
    """One measured image. Raw measurements have no `damage`."""

    source: Path
    stem: str
    y: Tensor
    prior: Prior
    damage: Damage | None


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
        self.prior = cache(self._load)
        self.matrix = Matrix(inputs.read_array(settings.matrix, (2,))) if settings.matrix else None
        self.damage_of = None if self.matrix else inputs.damage_of(settings)
        if settings.out.exists() and not settings.out.is_dir():
            raise InputError(f"--out {settings.out} is not a folder")
        if settings.prior:  # A fault that every file would share shows once, now.
            find_preset(settings.solver, self.prior(settings.prior))

    def items(self, paths: Iterable[Path]) -> Iterator[Item]:
        for path in paths:
            try:
                yield from self._read(path)
            except InputError as error:
                self._fail(path, error)

    def restore(self, batch: list[Item], outputs: Outputs) -> None:
        first, y = batch[0], torch.stack([item.y for item in batch])
        solver, seed = self.settings.solver, self.settings.seed
        try:
            if first.damage:
                solution = restore(y, first.damage, first.prior, solver, seed)
            else:
                assert self.matrix is not None
                solution = solve(y, self.matrix, first.prior, solver, seed=seed)
        except InputError as error:
            for source in dict.fromkeys(item.source for item in batch):
                self._fail(source, error)
            return
        for row, item in enumerate(batch):
            try:
                self._write(item, solution, row, outputs)
            except (InputError, OSError) as error:
                self._fail(item.source, error)

    def _read(self, path: Path) -> list[Item]:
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
