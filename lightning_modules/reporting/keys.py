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
THEORY_TABLE = "tables/theory"
UNCERTAINTY_TABLE = "tables/uncertainty"
RESULTS_TABLE = "tables/results"
SUMMARY_TABLE = "tables/summary"
SWEEPS_TABLE = "tables/sweeps"


def score(metric: str, task: object, solver: str) -> str:
    return f"{metric}/{_plain(task)}/{re.sub('[.:]', '_', solver)}"


def over_m(metric: str, curve: str, solver: str) -> str:
    return score(f"{metric}_by_m", curve, solver)


def over_lambda(metric: str, task: object, solver: str) -> str:
    return score(f"{metric}_by_lambda", task, solver)


def over_iteration(task: object, curve: str) -> str:
    """`curve` is measured or predicted."""
    return score("loss_by_iteration", task, curve)


def reconstructions(task: object) -> str:
    return f"reconstructions/{_plain(task)}"


def _plain(name: object) -> str:
    """W&B cannot sort or filter by a name with spaces or punctuation."""
    return re.sub(r"\W+", "_", str(name))
