"""One run of `train-generator`, from its settings to its prior file."""

import logging
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger

from ganprior.errors import InputError, look_up
from ganprior.files.atomic import write_atomically
from ganprior.priors import Prior
from ganprior.priors.sources import OutsideGenerator
from lightning_modules.data import DATASETS, ImageData, PhotoData
from lightning_modules.reporting.tracking import wandb_run
from lightning_modules.run_folder import CONFIG, claimed, require_free, signed
from lightning_modules.settings import optional_path
from lightning_modules.trainer import build_trainer
from lightning_modules.training.checkpoint import amended
from lightning_modules.training.gan import find_game
from lightning_modules.training.outside_run import OutsideRun
from lightning_modules.training.patch_run import PatchRun
from lightning_modules.training.slurm import requeue_on_signal
from lightning_modules.training.stage_trainer import check_callbacks, count_in_steps
from lightning_modules.training.stages import TrainingRun

log = logging.getLogger(__name__)


@requeue_on_signal()
def train_generator(settings: Namespace, config: str, name: str) -> None:
    """`config` is the settings as YAML, and `name` that of the config that they start from."""
    outside = _outside_generator(settings)
    data, config = load_data(settings, outside), signed(config)
    trainer = _prepare(settings, data)

    @cache
    def training_in(folder: Path) -> TrainingRun:
        return _new_run(settings, data, folder, outside)

    def check(folder: Path) -> None:
        if not training_in(folder).steps_done:
            require_free(folder, config)

    with claimed([optional_path(settings.out) or Path("runs", name)], check, trainer) as out:
        training = training_in(out)
        if trainer.is_global_zero:
            config = amended(config, training.amendments)
        if training.stages():
            _train(training, settings, config, out, trainer.is_global_zero)
        elif trainer.is_global_zero:
            steps = training.steps_done
            is_at_limit = steps >= settings.trainer.max_steps or not settings.trainer.callbacks
            advice = "raise --trainer.max_steps" if is_at_limit else "leave out any EarlyStopping"
            log.info(f"{out} has trained for {steps} steps; {advice} to go on")


def train_prior(settings: Namespace, data: ImageData, out: Path) -> Prior:
    """Train whatever is left in `out`, on one device and without W&B. The caller holds `out`."""
    _prepare(settings, data)
    training = _new_run(settings, data, out, _outside_generator(settings))
    if not training.train([]):
        raise InputError("a recipe ran out of its trainer.max_time; run again to go on")
    return training.files.load_published()


def _prepare(settings: Namespace, data: ImageData) -> Trainer:
    """Bad settings fail here, before anything is written. The Trainer is for its ranks."""
    check_callbacks(settings, _kind_of_run(settings, data).titles)
    trainer = build_trainer(settings.trainer, logger=False)
    count_in_steps(settings.trainer, data, trainer.world_size)
    return trainer


def _outside_generator(settings: Namespace) -> OutsideGenerator | None:
    return OutsideGenerator.named(settings.generator) if settings.generator else None


def _kind_of_run(settings: Namespace, data: ImageData) -> type[TrainingRun]:
    if settings.generator:
        return OutsideRun
    return PatchRun if isinstance(data, PhotoData) else TrainingRun


def _new_run(
    settings: Namespace, data: ImageData, out: Path, outside: OutsideGenerator | None
) -> TrainingRun:
    if outside:
        return OutsideRun(settings, data, out, outside)
    return _kind_of_run(settings, data)(settings, data, out)


def _train(
    training: TrainingRun, settings: Namespace, config: str, out: Path, first_rank: bool
) -> None:
    with ExitStack() as stack:
        # Some callbacks refuse to run on a rank that has no logger.
        loggers: list[Logger] = [] if first_rank else [DummyLogger()]
        if first_rank:
            write_atomically(out / CONFIG, config)
            tracked = wandb_run(
                settings.wandb, out, "train", yaml.safe_load(config), [settings.dataset]
            )
            if experiment := stack.enter_context(tracked):
                loggers.append(WandbLogger(experiment=experiment))
        if not training.train(loggers):
            log.info("Stopped early, before every stage had finished; run again to go on")
    if first_rank and not settings.trainer.fast_dev_run:
        score = training.files.load_published().info.get("validation_psnr")
        projected = f": validation images project at {score:.2f} dB" if score else ""
        log.info(f"The prior is {training.files.name}{projected}")


def load_data(settings: Namespace, outside: OutsideGenerator | None = None) -> ImageData:
    """At the shape of the recipe's generator, which may be loaded already as `outside`."""
    find_game(settings.gan.loss)  # A bad one fails before the images are decoded.
    if settings.batch_size < 2:
        raise InputError("batch_size must be at least 2, for batch normalisation")
    dataset = look_up("dataset", settings.dataset, DATASETS)
    outside = outside or _outside_generator(settings)
    if outside and dataset is PhotoData:
        raise InputError("a generator has one size, so it needs a dataset such as folder")
    shape: Any = outside.prior.fixed_shape if outside else settings.architecture.image_shape
    tile = 5 * settings.denoiser.patch // 4  # With room for a patch to move about in it.
    data = dataset(
        optional_path(settings.data_dir),
        (3, tile, tile) if dataset is PhotoData else shape,
        settings.denoiser.batch_size if dataset is PhotoData else settings.batch_size,
        settings.validation_images,
        settings.seed,
    )
    data.prepare_data()  # Any fault in them shows now, before a run has begun.
    return data
