"""One run of `train-generator`, from its settings to its prior file."""

import logging
from contextlib import ExitStack
from pathlib import Path

import yaml
from jsonargparse import Namespace
from lightning.pytorch.loggers import Logger, WandbLogger

from ganprior.atomic import write_atomically
from ganprior.errors import InputError, look_up
from ganprior.priors import load_prior
from lightning_modules.data import DATASETS, ImageData
from lightning_modules.reporting.tracking import wandb_run
from lightning_modules.run_folder import CONFIG, require_free, signed
from lightning_modules.settings import optional_path
from lightning_modules.trainer import build_trainer
from lightning_modules.training.losses import find_game
from lightning_modules.training.stages import TrainingRun

log = logging.getLogger(__name__)


def train_generator(settings: Namespace, config: str, name: str) -> None:
    """`config` is the settings as YAML, and `name` that of the config that they start from."""
    find_game(settings.gan.loss)  # A bad one fails before anything is written.
    out = optional_path(settings.out) or Path("runs", name)
    training = TrainingRun(settings, _data(settings), out)
    config = signed(config)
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
            tracked = wandb_run(
                settings.wandb, out, "train", yaml.safe_load(config), [settings.dataset]
            )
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
