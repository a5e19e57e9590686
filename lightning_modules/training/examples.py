"""What a sharpener learns from: `auto`'s answers to a mix of problems, beside the true images."""

from collections.abc import Iterable, Iterator
from random import Random
from typing import Any

import torch
from torch import Tensor

from ganprior import Prior, simulate, solve
from ganprior.posterior.sharpening import Mean
from ganprior.problem import Problem
from ganprior.runtime.seeds import derive_seed
from ganprior.solvers.solver import search_mode

# Of the batches for a prior of any size, those that are made grey.
GREY_SHARE = 0.15
# A dense matrix gets no more rows than this, to keep each solve short.
MOST_MEASUREMENTS = 3000


def _between(draws: Random, low: float, high: float) -> float:
    """Log-uniform."""
    return low * (high / low) ** draws.random()


def _faint(draws: Random) -> float:
    return draws.choice([0, 0.01, 0.01, _between(draws, 0.003, 0.05)])


def _problems(x: Tensor, any_size: bool, draws: Random) -> list[tuple[int, str, dict[str, Any]]]:
    """How often each problem comes, its name, and options that range from mild to severe."""
    faint = {"noise": _faint(draws)}
    shrinking = {"factor": draws.choice([2, 4, 4, 4]), "filter": draws.choice(["box", "bicubic"])}
    masks = ["random", "scratches", "text"] if any_size else ["centre", "centre", "half", "random"]
    most = min(x[0].numel() / 4, MOST_MEASUREMENTS)
    sensing = (
        (1, "block-sensing", {"share": _between(draws, 0.08, 0.4), "side": 16} | faint)
        if any_size
        else (7, "sensing", {"m": round(_between(draws, most / 12, most))})
    )
    return [
        sensing,
        (5, "super-resolve", shrinking | faint),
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
        if x.shape[-1] % options.get("factor", 1):
            name, options = "denoise", {}
        y, operator = simulate(name, x, seed=own_seed, **options)
        if any_size and draws.random() < 0.5 and name == "denoise":
            y = y.clamp(0, 1)  # As a file holds it.
        shape = tuple(x.shape[1:])
        solution = solve(y, operator, prior, shape=shape, seed=own_seed)
        with search_mode():
            hints = Mean(Problem.of(y, operator, prior, shape, own_seed), prior, solution).hints()
        stacked = torch.cat([hints.nan_to_num(0.5), x[:, None]], 1)
        yield stacked.expand(-1, -1, *batch.shape[1:]).flatten(1, 2).half()
