"""What the user's `trainer.*` settings mean for a run of several stages that count steps."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler, ModelCheckpoint
from lightning.pytorch.callbacks.early_stopping import EarlyStoppingReason

from ganprior.errors import InputError, unknown_name
from lightning_modules.cli.trainer_options import limited
from lightning_modules.data import ImageData
from lightning_modules.reporting import keys
from lightning_modules.trainer import as_list, build_trainer

# What each stage logs, and so what a callback can monitor in it.
LOGGED = {
    "GAN": (
        *(keys.GENERATOR_LOSS, keys.DISCRIMINATOR_LOSS),
        *(keys.PROJECTION_PSNR, keys.PROJECTION_MSE, keys.DIVERSITY, keys.FRECHET),
    ),
    "Encoder": (keys.ENCODER_LOSS,),
    "Denoiser": (keys.DENOISER_LOSS, keys.DENOISER_PSNR),
    "Sharpener": (keys.SHARPENER_LOSS, keys.CRITIC_LOSS, keys.SHARPENED_PSNR),
}


def count_in_steps(settings: Namespace, data: ImageData, world_size: int) -> None:
    """Turn all that is given in epochs into steps, and into limits on the stream of `data`.

    To Lightning, a stage is one endless epoch. That is what lets it resume exactly.
    """
    batches = max(1, len(data.training_set) // (world_size * data.batch_size))
    data.repeats = bool(settings.overfit_batches)
    name = "overfit_batches" if data.repeats else "limit_train_batches"
    if settings[name] is not None:
        batches = data.epoch_length = limited(batches, name, settings[name])
    steps = batches / (settings.accumulate_grad_batches or 1)
    if settings.max_epochs not in (None, -1):
        if settings.max_epochs < 1:
            raise InputError("trainer.max_epochs must be positive, or -1 for no limit")
        settings.max_steps = min(settings.max_steps, math.ceil(settings.max_epochs * steps))
    if settings.min_epochs:
        settings.min_steps = max(settings.min_steps or 0, math.ceil(settings.min_epochs * steps))
    if settings.check_val_every_n_epoch:
        settings.val_check_interval = math.ceil(settings.check_val_every_n_epoch * steps)
    elif isinstance(share := settings.val_check_interval, float):
        if not 0 < share <= 1:
            raise InputError("trainer.val_check_interval must be steps, or a share of an epoch")
        settings.val_check_interval = math.ceil(share * steps)
    elif world_size > 1 and not isinstance(settings.val_check_interval, int):
        raise InputError(
            "trainer.val_check_interval cannot be a time on several devices, "
            "since each would validate by its own clock"
        )
    for name in "max_epochs", "min_epochs", "limit_train_batches", "overfit_batches":
        settings[name] = None


def check_callbacks(settings: Namespace, stages: Iterable[str]) -> None:
    """Before a run begins. A callback of the user's own may log anything."""
    callbacks = as_list(settings.trainer.callbacks)
    if any(isinstance(each, GradientAccumulationScheduler) for each in callbacks):
        raise InputError(
            "GradientAccumulationScheduler cannot be used, since a stage is one long epoch; "
            "set trainer.accumulate_grad_batches"
        )
    if all(type(each).__module__.startswith("lightning.") for each in callbacks):
        known = [key for stage in stages for key in LOGGED[stage]]
        for monitor in (getattr(each, "monitor", None) for each in callbacks):
            if monitor == keys.FRECHET and not settings.frechet_samples:
                raise InputError(f"{monitor} is logged only with --frechet_samples")
            if monitor not in (None, "step", "epoch", *known):
                raise unknown_name("score to monitor", str(monitor), known)


def stage_trainer(
    settings: Namespace, stage: str, steps: int, out: Path, own: list[Callback], **fixed: Any
) -> Trainer:
    """For at most `steps`, with the run's `own` callbacks, and the user's that suit this stage."""
    elsewhere = [key for other in LOGGED if other != stage for key in LOGGED[other]]
    users = [c for c in as_list(settings.callbacks) if getattr(c, "monitor", None) not in elsewhere]
    steps, interval = min(steps, settings.max_steps), settings.val_check_interval
    if isinstance(interval, int):  # Lightning counts batches.
        interval *= settings.accumulate_grad_batches or 1
    folder = Path(settings.default_root_dir or out) / stage.lower()
    arguments = {
        "max_steps": steps,
        "min_steps": min(steps, settings.min_steps or 0) or None,
        "min_epochs": 0,  # With `min_steps`, Lightning's is 1, and the one epoch never ends.
        "max_epochs": -1,
        "val_check_interval": interval,
        "check_val_every_n_epoch": None,
        "benchmark": not settings.deterministic
        if settings.benchmark is None
        else settings.benchmark,
        "default_root_dir": folder,
    }
    suited = Namespace(**vars(settings) | {"callbacks": users})
    trainer = build_trainer(suited, own, title=stage, **arguments | fixed)
    for each in trainer.checkpoint_callbacks:
        if isinstance(each, ModelCheckpoint) and each.dirpath is None:
            each.dirpath = str(folder.resolve())  # A logger's folder would mix the stages.
    return trainer


def has_finished(trainer: Trainer) -> bool:
    """At its last step, or because it has stopped improving, but not for lack of time."""
    stoppers = trainer.early_stopping_callbacks
    stopped = any(each.stopping_reason != EarlyStoppingReason.NOT_STOPPED for each in stoppers)
    return stopped or trainer.global_step >= trainer.max_steps
