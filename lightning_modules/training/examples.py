"""What a sharpener learns from: `auto`'s answers to a mix of problems, beside the true images."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ganprior import Prior, simulate, solve
from ganprior.files.atomic import atomic_path
from ganprior.posterior.sharpening import Mean
from ganprior.priors.sharpener import HINTS
from ganprior.problem import Problem
from ganprior.runtime.seeds import derive_seed
from ganprior.solvers.solver import search_mode
from lightning_modules.data.batches import evenly_spaced, on_unit_range
from lightning_modules.data.image_data import ImageData, Split

# Images share a problem, to be solved quickly, but a sharpener must see many problems.
MOST_IN_A_PROBLEM, FEWEST_PROBLEMS = 64, 64
# Of the batches for a prior of any size, those that are made grey.
GREY_SHARE = 0.15
# A dense matrix gets no more rows than this, to keep each solve short.
MOST_MEASUREMENTS = 3000


class Examples(ImageData):
    """The `examples` of up to `count` training images of `data`, and of its validation images.

    Args:
        path: Where they are kept for a resumed run, since they are slow to make.
    """

    def __init__(self, prior: Prior, data: ImageData, count: int, path: Path) -> None:
        channels, height, width = data.image_shape
        shape = (HINTS + 1) * channels, height, width
        super().__init__(None, shape, data.batch_size, data.validation_images, data.seed)
        self.prior, self.data, self.count, self.path = prior, data, count, path

    def training_images(self) -> np.ndarray:
        if not self.path.exists():
            images = evenly_spaced(self.data.training_set, self.count)
            with atomic_path(self.path) as scratch:
                shape = len(images), *self.image_shape
                self._fill(np.lib.format.open_memmap(scratch, "w+", np.float16, shape), images)
        return np.load(self.path, mmap_mode="r")

    def first_images(self, split: Split, count: int) -> tuple[np.ndarray, list[str]]:
        images, ids = self.data.first_images(split, count)
        return self._fill(np.empty((len(ids), *self.image_shape), np.float16), images), ids

    def _fill(self, target: np.ndarray, images: np.ndarray) -> np.ndarray:
        size = max(1, min(MOST_IN_A_PROBLEM, len(images) // FEWEST_PROBLEMS))
        starts, device = range(0, len(images), size), self.prior.device
        batches = (on_unit_range(torch.tensor(images[s : s + size], device=device)) for s in starts)
        made = examples(self.prior, batches, self.seed)
        for start in tqdm(starts, "Solving examples", unit="problem", disable=None):
            target[start : start + size] = next(made).cpu().numpy()
        return target


def _between(draws: Random, low: float, high: float) -> float:
    """Log-uniform."""
    return low * (high / low) ** draws.random()


def _faint(draws: Random) -> float:
    return draws.choice([0, 0.01, 0.01, _between(draws, 0.003, 0.05)])


def _problems(x: Tensor, any_size: bool, draws: Random) -> list[tuple[int, str, dict[str, Any]]]:
    """How often each problem comes, its name, and options that range from mild to severe."""
    faint = {"noise": _faint(draws)}
    factors = [each for each in (2, 4, 4, 4) if math.gcd(*x.shape[2:]) % each == 0]
    shrinking = {"factor": draws.choice(factors or [1]), "filter": draws.choice(["box", "bicubic"])}
    masks = ["random", "scratches", "text"] if any_size else ["centre", "centre", "half", "random"]
    most = min(x[0].numel() / 4, MOST_MEASUREMENTS)
    sensing = (
        (1, "block-sensing", {"share": _between(draws, 0.08, 0.4), "side": 16} | faint)
        if any_size
        else (7, "sensing", {"m": round(_between(draws, most / 12, most))})
    )
    return [
        sensing,
        (5 if factors else 0, "super-resolve", shrinking | faint),
        (2 if any_size else 4, "inpaint", {"mask": draws.choice(masks)} | faint),
        (5 if any_size else 2, "denoise", {"noise": draws.uniform(0.02, 0.28)}),
        (4 * any_size, "dejpeg", {"quality": round(_between(draws, 8, 60))} | faint),
        (2, "deblur", {"noise": _between(draws, 0.005, 0.06)}),
    ]


def examples(prior: Prior, batches: Iterable[Tensor], seed: int) -> Iterator[Tensor]:
    """For each batch of true images, its hints and then itself: (B, (HINTS + 1)·C, H, W)."""
    any_size = prior.image_shape is None
    for number, batch in enumerate(batches):
        draws = Random(own_seed := derive_seed("examples", seed, number))
        x = batch.mean(1, keepdim=True) if any_size and draws.random() < GREY_SHARE else batch
        problems = _problems(x, any_size, draws)
        ((_, name, options),) = draws.choices(problems, [each[0] for each in problems])
        y, operator = simulate(name, x, seed=own_seed, **options)
        if any_size and draws.random() < 0.5 and name == "denoise":
            y = y.clamp(0, 1)  # As a file holds it.
        shape = tuple(x.shape[1:])
        solution = solve(y, operator, prior, shape=shape, seed=own_seed)
        with search_mode():
            hints = Mean(Problem.of(y, operator, prior, shape, own_seed), prior, solution).hints()
        stacked = torch.cat([hints.nan_to_num(0.5), x[:, None]], 1)
        yield stacked.expand(-1, -1, *batch.shape[1:]).flatten(1, 2).half()
