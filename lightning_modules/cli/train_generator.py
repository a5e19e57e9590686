"""Train a GAN, and write OUT/prior.safetensors. The same command resumes a stopped run."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import yaml
from jsonargparse import ArgumentParser, Namespace
from jsonargparse.typing import NonNegativeInt, PositiveInt
from lightning.pytorch.loggers import Logger, WandbLogger

from ganprior.atomic import write_atomically
from ganprior.errors import InputError, look_up
from ganprior.priors import Architecture, load_prior, save_prior
from lightning_modules.cli.run_folder import CONFIG, require_free, signed
from lightning_modules.cli.settings import new_parser, optional_path, parse, to_yaml
from lightning_modules.cli.trainer import add_device_arguments, build_trainer
from lightning_modules.data import DATASETS, ImageData
from lightning_modules.progress import TrainingProgress
from lightning_modules.reporting.tracking import WandbSettings, wandb_run
from lightning_modules.training.best_prior import BestPrior
from lightning_modules.training.checkpoint import AtomicCheckpointIO, LastCheckpoint
from lightning_modules.training.encoder import EncoderModule
from lightning_modules.training.gan import GanModule, GanSettings
from lightning_modules.training.health import StopOnNaN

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
    data = _data(settings)

    identity = {"dataset": settings.dataset, **asdict(settings.architecture)}
    validation = data.held_out("validation", settings.validation_images).images
    checkpoint = LastCheckpoint(out / "last.ckpt", identity, validation)
    best = BestPrior(
        out / "prior.safetensors", data, settings.covariance_rank, {"dataset": settings.dataset}
    )
    done = checkpoint.steps_done()
    config = signed(to_yaml(parser, given))
    if not done:
        require_free(out, config)
    if done >= settings.trainer.max_steps and not _needs_encoder(settings, best.path):
        log.info(f"{out} has trained for {done} steps; raise --trainer.max_steps to go on")
        return
    trainer = build_trainer(
        settings.trainer,
        out,
        callbacks=[StopOnNaN(), TrainingProgress("GAN"), best, checkpoint],
        plugins=[AtomicCheckpointIO()],
        max_epochs=-1,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        benchmark=True,
    )
    with ExitStack() as stack:
        if trainer.is_global_zero:
            write_atomically(out / CONFIG, config)
            tracked = wandb_run(settings.wandb, out, "train", yaml.safe_load(config))
            if experiment := stack.enter_context(tracked):
                trainer.logger = WandbLogger(experiment=experiment)
        if done < settings.trainer.max_steps:
            module = GanModule(settings.architecture, settings.gan, settings.seed)
            trainer.fit(
                module, data, ckpt_path=checkpoint.path if done else None, weights_only=True
            )
            done = trainer.global_step
        if done < settings.trainer.max_steps:
            log.info("Stopped early, so the prior has no encoder yet; run again to go on")
        elif _needs_encoder(settings, best.path):
            train_encoder(settings, best.path, trainer.loggers)
    if trainer.is_global_zero:
        score = load_prior(best.path).info["validation_psnr"]
        log.info(f"Wrote {best.path}: validation images project at {score:.2f} dB")


def train_encoder(settings: Namespace, path: Path, loggers: list[Logger]) -> None:
    """Add an encoder to the prior file. The stage is short, so a killed one starts again."""
    module = EncoderModule(load_prior(path), settings.batch_size, settings.seed)
    trainer = build_trainer(
        settings.trainer,
        path.parent,
        callbacks=[StopOnNaN(), TrainingProgress("Encoder")],
        max_steps=_encoder_steps(settings),
        max_time=None,
        val_check_interval=None,
    )
    trainer.loggers = loggers
    trainer.fit(module)
    if trainer.is_global_zero:
        save_prior(module.finished_prior(), path)


def _encoder_steps(settings: Namespace) -> int:
    return min(settings.encoder_steps, settings.trainer.max_steps)


def _needs_encoder(settings: Namespace, path: Path) -> bool:
    return _encoder_steps(settings) > load_prior(path).info.get("encoder_steps", 0)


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
