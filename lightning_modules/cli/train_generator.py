"""Train a prior, and write OUT/prior.safetensors. The same command resumes a stopped run."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import yaml
from jsonargparse import ArgumentParser, Namespace
from jsonargparse.typing import NonNegativeInt, PositiveInt
from lightning.pytorch.loggers import Logger, WandbLogger

from ganprior.atomic import write_atomically
from ganprior.errors import InputError, look_up
from ganprior.priors import Architecture, load_prior
from lightning_modules.cli.run_folder import CONFIG, require_free, signed
from lightning_modules.cli.settings import new_parser, optional_path, parse, to_yaml
from lightning_modules.cli.trainer import add_device_arguments, build_trainer
from lightning_modules.cli.training_run import TrainingRun
from lightning_modules.data import DATASETS, ImageData
from lightning_modules.reporting.tracking import WandbSettings, wandb_run
from lightning_modules.training.denoiser import DenoiserSettings
from lightning_modules.training.gan import GanSettings

Precision = Literal["auto", "32", "32-true", "bf16-mixed", "16-mixed"]

log = logging.getLogger(__name__)


def build_parser() -> ArgumentParser:
    parser = new_parser("train-generator", __doc__)
    add = parser.add_argument
    add("--out", type=str | None, help="The run's folder. By default, runs/CONFIG.")
    add("--dataset", type=str, default="folder", help=f"One of {', '.join(DATASETS)}.")
    add("--data_dir", type=str | None, help="Where the dataset is. By default, ./data.")
    add("--seed", type=int, default=0)
    add("--batch_size", type=PositiveInt, default=64, help="Images a step, on each device.")
    add("--validation_images", type=PositiveInt, default=64, help="How many choose the prior.")
    add("--covariance_rank", type=PositiveInt, default=400, help="For the gaussian solver.")
    add("--encoder_steps", type=NonNegativeInt, default=10_000, help="For learned-pgd; 0 is none.")
    add("--architecture", type=Architecture, default=Architecture())
    add("--gan", type=GanSettings, default=GanSettings())
    add("--denoiser", type=DenoiserSettings, default=DenoiserSettings())
    add("--wandb", type=WandbSettings, default=WandbSettings())
    add_device_arguments(parser)
    add("--trainer.precision", type=Precision, default="auto", help="auto is the fastest.")
    add("--trainer.max_steps", type=PositiveInt, default=10_000, help="A step updates D and G.")
    add("--trainer.max_time", type=str | None, help="DD:HH:MM:SS, from this start.")
    add("--trainer.val_check_interval", type=PositiveInt, default=1000, help="Steps a checkpoint.")
    add("--trainer.log_every_n_steps", type=PositiveInt, default=50)
    return parser


def run(arguments: Sequence[str]) -> None:
    parser = build_parser()
    given, name = parse(parser, arguments, "train", default="mnist-fc")
    settings = parser.instantiate(given)
    out = optional_path(settings.out) or Path("runs", name)
    training = TrainingRun(settings, _data(settings), out)
    config = signed(to_yaml(parser, given))
    if not training.gan_steps:
        require_free(out, config)
    if not training.stages():
        log.info(
            f"{out} has trained for {training.gan_steps} steps; raise --trainer.max_steps to go on"
        )
        return
    first_rank = build_trainer(settings.trainer, out).is_global_zero
    with ExitStack() as stack:
        loggers: list[Logger] = []
        if first_rank:
            write_atomically(out / CONFIG, config)
            tracked = wandb_run(settings.wandb, out, "train", yaml.safe_load(config))
            if experiment := stack.enter_context(tracked):
                loggers.append(WandbLogger(experiment=experiment))
        if not training.train(loggers):
            log.info("Stopped early, before every stage had finished; run again to go on")
    if first_rank:
        score = load_prior(training.path).info["validation_psnr"]
        log.info(f"Wrote {training.path}: validation images project at {score:.2f} dB")


def _data(settings: Namespace) -> ImageData:
    if settings.batch_size < 2:
        raise InputError("batch_size must be at least 2, for batch normalisation")
    data = look_up("dataset", settings.dataset, DATASETS)(
        optional_path(settings.data_dir),
        settings.architecture.image_shape,
        settings.batch_size,
        settings.validation_images,
        settings.seed,
    )
    data.training_images()  # Any fault in them shows now, before a run has begun.
    return data
