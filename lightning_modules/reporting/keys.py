"""The names under which runs log to W&B, and by which dashboards find them."""

import re

GENERATOR_LOSS = "loss/generator"
DISCRIMINATOR_LOSS = "loss/discriminator"
ENCODER_LOSS = "loss/encoder"
DENOISER_LOSS = "loss/denoiser"
DENOISER_PSNR = "validation/denoiser_psnr"
PROJECTION_PSNR = "validation/projection_psnr"
PROJECTION_MSE = "validation/projection_mse"
DIVERSITY = "validation/diversity"
SAMPLES = "samples"
STEP = "trainer/global_step"

METRICS = "psnr", "ssim"
LAMBDA = "lambda"
M = "m"
ITERATION = "iteration"


def score(metric: str, task: object, solver: str) -> str:
    return f"{metric}/{_plain(task)}/{re.sub('[.:]', '_', solver)}"


def curve(metric: str, axis: str, task: object, line: str) -> str:
    """`line` is a solver, or over iterations, measured or predicted."""
    return score(f"{metric}_by_{axis}", task, line)


def reconstructions(task: object) -> str:
    return f"reconstructions/{_plain(task)}"


def table(name: str) -> str:
    return f"tables/{name}"


def _plain(name: object) -> str:
    """W&B cannot sort or filter by a name with spaces or punctuation."""
    return re.sub(r"\W+", "_", str(name))
