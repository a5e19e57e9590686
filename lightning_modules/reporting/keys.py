"""The names under which runs log to W&B, and by which dashboards find them."""

import re
from collections.abc import Iterable

GENERATOR_LOSS = "loss/generator"
DISCRIMINATOR_LOSS = "loss/discriminator"
ENCODER_LOSS = "loss/encoder"
DENOISER_LOSS = "loss/denoiser"
SHARPENER_LOSS = "loss/sharpener"
CRITIC_LOSS = "loss/critic"
SHARPENED_PSNR = "validation/sharpened_psnr"
DENOISER_PSNR = "validation/denoiser_psnr"
PROJECTION_PSNR = "validation/projection_psnr"
PROJECTION_MSE = "validation/projection_mse"
DIVERSITY = "validation/diversity"
FRECHET = "validation/frechet_distance"
SAMPLES = "samples"
STEP = "trainer/global_step"

# A sweep has these alone. Test images have them, and any other that the config names.
METRICS = "psnr", "ssim"
SECONDS = "seconds"
SEED = "seed"
SOLVER_STEP = "solver_step"
FALL = "remaining_fall"
LAMBDA = "lambda"
M = "m"
ITERATION = "iteration"


def metrics(named: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*METRICS, *named]))


def score(metric: str, task: object, solver: str) -> str:
    return f"{_plain(metric)}/{_plain(task)}/{re.sub(r'[^\w-]+', '_', solver)}"


def curve(metric: str, axis: str, task: object, line: str) -> str:
    """`line` is a solver, or over iterations, measured or predicted."""
    return score(f"{metric}_by_{axis}", task, line)


def curves(metric: str, axis: str, task: object = None) -> str:
    """What the keys of all such curves start with, or of those of one task."""
    return f"{_plain(f'{metric}_by_{axis}')}/" + ("" if task is None else f"{_plain(task)}/")


def cases(task: object) -> str:
    return f"cases/{_plain(task)}"


def reconstructions(task: object) -> str:
    return f"reconstructions/{_plain(task)}"


def table(name: str) -> str:
    return f"tables/{name}"


def _plain(name: object) -> str:
    """W&B cannot sort or filter by a name with spaces or punctuation."""
    return re.sub(r"\W+", "_", str(name))
