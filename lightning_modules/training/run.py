"""One run of `train-generator`, from its settings to its prior file."""

import logging
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import yaml
from jsonargparse import Namespace
from lightning.pytorch.loggers import Logger, WandbLogger

from ganprior.errors import InputError, look_up
from ganprior.files.atomic import write_atomically
from ganprior.priors import load_prior
from lightning_modules.data import DATASETS, ImageData, PhotoData
from lightning_modules.reporting.tracking import wandb_run
from lightning_modules.run_folder import CONFIG, claimed, require_free, signed
from lightning_modules.settings import optional_path
from lightning_modules.trainer import build_trainer
from lightning_modules.training.checkpoint import amended
from lightning_modules.training.gan import find_game
from lightning_modules.training.patch_run import PatchRun
from lightning_modules.training.slurm import requeue_on_signal
from lightning_modules.training.stages import TrainingRun

log = logging.getLogger(__name__)


@requeue_on_signal()
def train_generator(settings: Namespace, config: str, name: str) -> None:
    """`config` is the settings as YAML, and `name` that of the config that they start from."""
    find_game(settings.gan.loss)  # A bad one fails before anything is written.
    data, config = load_data(settings), signed(config)
    trainer = build_trainer(settings.trainer)

    @cache
    def training_in(folder: Path) -> TrainingRun:
        return (PatchRun if isinstance(data, PhotoData) else TrainingRun)(settings, data, folder)

    def check(folder: Path) -> None:
        if not training_in(folder).steps_done:
            require_free(folder, config)

    with claimed([optional_path(settings.out) or Path("runs", name)], check, trainer) as out:
        training = training_in(out)
        if training.stages():
            _train(training, settings, config, out, trainer.is_global_zero)
        elif trainer.is_global_zero:
            steps = training.steps_done
            log.info(f"{out} has trained for {steps} steps; raise --trainer.max_steps to go on")


def _train(
    training: TrainingRun, settings: Namespace, config: str, out: Path, first_rank: bool
) -> None:
    with ExitStack() as stack:
        loggers: list[Logger] = []
        if first_rank:
            config = amended(config, training.amendments)
            write_atomically(out / CONFIG, config)
            tracked = wandb_run(
                settings.wandb, out, "train", yaml.safe_load(config), [settings.dataset]
            )
            if experiment := stack.enter_context(tracked):
                loggers.append(WandbLogger(experiment=experiment))
        if not training.train(loggers):
            log.info("Stopped early, before every stage had finished; run again to go on")
    if first_rank:
        score = load_prior(training.path).info.get("validation_psnr")
        projected = f": validation images project at {score:.2f} dB" if score else ""
        log.info(f"The prior is {training.path}{projected}")


def load_data(settings: Namespace) -> ImageData:
    if settings.batch_size < 2:
        raise InputError("batch_size must be at least 2, for batch normalisation")
    dataset = look_up("dataset", settings.dataset, DATASETS)
    tile = 5 * settings.denoiser.patch // 4  # With room for a patch to move about in it.
    data = dataset(
        optional_path(settings.data_dir),
        (3, tile, tile) if dataset is PhotoData else settings.architecture.image_shape,
        settings.batch_size,
        settings.validation_images,
        settings.seed,
    )
    data.training_images()  # Any fault in them shows now, before a run has begun.
    return data
