"""Every argument of Lightning's Trainer as a `--trainer.*` option, and what a command makes of it.

They are listed here, and not read from the class, so that `--help` need not import PyTorch.
"""

import atexit
import logging
import math
import os
import shutil
from collections.abc import Iterable
from tempfile import mkdtemp
from typing import Any, Literal, get_type_hints

from jsonargparse import ArgumentParser, Namespace
from jsonargparse.typing import NonNegativeFloat, NonNegativeInt, PositiveInt

from ganprior.errors import InputError
from lightning_modules.cli.loading import uncollected

Duration = str | dict[str, int]
Batches = NonNegativeInt | float

# The type, the default and the help of each. Without a default, the stage or Lightning decides.
OPTIONS: dict[str, tuple[Any, Any, str]] = {
    "accelerator": (str, "auto", "cpu or cuda; auto prefers cuda."),
    "devices": (int | list[int] | str, 1, "GPUs, or CPU processes, on each node."),
    "num_nodes": (int, 1, ""),
    "precision": (str | int, "auto", "auto is the fastest in training."),
    "max_steps": (PositiveInt, None, "Of each stage. A step of the GAN updates D and G."),
    "min_steps": (NonNegativeInt, None, ""),
    "max_epochs": (int, None, "Passes of the first stage over the images."),
    "min_epochs": (NonNegativeInt, None, ""),
    "max_time": (Duration, None, "DD:HH:MM:SS, from this start."),
    "val_check_interval": (PositiveInt | float | Duration, None, "Steps a checkpoint."),
    "check_val_every_n_epoch": (PositiveInt, None, "It overrides val_check_interval."),
    "num_sanity_val_steps": (int, None, ""),
    "log_every_n_steps": (PositiveInt, None, ""),
    "accumulate_grad_batches": (PositiveInt, None, "Batches a step."),
    "gradient_clip_val": (NonNegativeFloat, None, "For each network."),
    "gradient_clip_algorithm": (Literal["norm", "value"], None, ""),
    "fast_dev_run": (bool | NonNegativeInt, None, "A trial that keeps nothing."),
    "limit_train_batches": (Batches, None, "In an epoch."),
    "limit_val_batches": (Batches, None, ""),
    "limit_test_batches": (Batches, None, ""),
    "limit_predict_batches": (Batches, None, ""),
    "overfit_batches": (Batches, None, ""),
    "default_root_dir": (str, None, "For callbacks and loggers that name no folder."),
    "enable_checkpointing": (bool, None, "Without it, a run cannot be resumed."),
    "enable_progress_bar": (bool, None, ""),
    "enable_model_summary": (bool, None, ""),
    "enable_autolog_hparams": (bool, None, ""),
    "deterministic": (bool | Literal["warn"], None, ""),
    "benchmark": (bool, None, ""),
    "detect_anomaly": (bool, None, ""),
    "sync_batchnorm": (bool, None, ""),
    "inference_mode": (bool, None, ""),
    "use_distributed_sampler": (bool, None, ""),
    "reload_dataloaders_every_n_epochs": (NonNegativeInt, None, ""),
    "barebones": (bool, None, ""),
    "model_registry": (str, None, ""),
}
# These take objects, written as for LightningCLI. Their defaults and their help:
OBJECTS = {
    "strategy": ("auto", "auto is ddp on more than one device."),
    "callbacks": (None, "Such as --trainer.callbacks+=LearningRateMonitor."),
    "logger": (None, "true, false, or a class. It replaces W&B, unless wandb.mode is set."),
    "profiler": (None, "simple, advanced, pytorch, or a class."),
    "plugins": (None, ""),
}

# Why an option, if it is switched on, would spoil a run.
REFUSED = {
    "barebones": "it turns off self.log, which the scores pass through",
    "inference_mode": "validation and the solvers need gradients",
}
# Why an option has no bearing on a command.
IDLE_IN_BOTH = {
    "limit_predict_batches": "nothing is predicted",
    "use_distributed_sampler": "the ranks already share the images, with no duplicates",
    "reload_dataloaders_every_n_epochs": "the images are read once",
    "model_registry": "checkpoints stay in the run's folder",
}
FOR_FITTING = (
    *("max_steps", "min_steps", "max_epochs", "min_epochs", "max_time", "val_check_interval"),
    *("check_val_every_n_epoch", "num_sanity_val_steps", "accumulate_grad_batches"),
    *("gradient_clip_val", "gradient_clip_algorithm", "limit_train_batches", "overfit_batches"),
    *("enable_checkpointing", "enable_model_summary", "detect_anomaly", "sync_batchnorm"),
)
IDLE = {
    "train": IDLE_IN_BOTH | {"limit_test_batches": "training never reads the test images"},
    "evaluate": IDLE_IN_BOTH | dict.fromkeys(FOR_FITTING, "an evaluation's Trainer only tests"),
}
FLOAT32 = "auto", "32", "32-true"
PRECISIONS = {
    "train": ((*FLOAT32, "bf16-mixed", "16-mixed", "bf16", "16"), "a prior's weights are float32"),
    "evaluate": (FLOAT32, "each solver chooses its own precision, and scores are float32"),
}

log = logging.getLogger(__name__)


def add_trainer_arguments(parser: ArgumentParser, **defaults: Any) -> None:
    """All but the `OBJECTS`, which `add_object_arguments` adds once the command line is known."""
    for name, (kind, default, text) in OPTIONS.items():
        default = defaults.get(name, default)
        kind = kind | None if default is None else kind
        parser.add_argument(f"--trainer.{name}", type=kind, default=default, help=text)


def add_object_arguments(parser: ArgumentParser, given: Iterable[str]) -> None:
    """Those that the `given` settings name get Lightning's own types."""
    named = {name.split(".")[1] for name in given if name.startswith("trainer.")}
    for name, (default, text) in OBJECTS.items():
        kind = _type_in_lightning(name) if name in named else str | None
        parser.add_argument(f"--trainer.{name}", type=kind, default=default, help=text)


def _type_in_lightning(name: str) -> Any:
    with uncollected():
        from lightning import Trainer

    return get_type_hints(Trainer.__init__)[name]


def reconcile(settings: Namespace, command: str) -> None:
    """Explain what `command`, train or evaluate, cannot honour, and turn limits into its settings.

    A limit thus shows in config.yaml, and a folder never mixes limited and whole results.
    """
    trainer = settings.trainer
    for name, reason in REFUSED.items():
        if trainer[name]:
            raise InputError(f"trainer.{name} cannot be used, since {reason}")
    allowed, reason = PRECISIONS[command]
    if str(trainer.precision) not in allowed:
        choices = ", ".join(allowed)
        raise InputError(f"trainer.precision must be one of {choices}, since {reason}")
    for name, reason in IDLE[command].items():
        if trainer[name]:
            _say_once(f"trainer.{name} has no effect, since {reason}")
        trainer[name] = None

    on_patches = command == "train" and settings.dataset == "photos"
    batch_size = settings.denoiser.batch_size if on_patches else settings.batch_size
    for name, count in ("limit_val_batches", "validation_images"), ("limit_test_batches", "images"):
        if (limit := trainer[name]) is not None:
            settings[count], trainer[name] = limited(settings[count], name, limit, batch_size), None
    if trainer.fast_dev_run:
        _make_trial(settings, command, int(trainer.fast_dev_run))
    if trainer.logger is not None and settings.wandb.mode == "auto":
        settings.wandb.mode = "disabled"


def limited(count: int, name: str, limit: float, batch_size: int = 1) -> int:
    """What the option `name` leaves of `count`. An integer counts batches; a float is a share."""
    if limit <= 0 or (limit > 1 and limit % 1):
        raise InputError(
            f"trainer.{name} must be a number of batches or a share in (0, 1], "
            "since a run cannot do without those images"
        )
    is_share = isinstance(limit, float) and limit <= 1
    return math.ceil(limit * count) if is_share else min(int(count), int(limit) * int(batch_size))


def _make_trial(settings: Namespace, command: str, count: int) -> None:
    """Lightning's `fast_dev_run`, but through every stage, which needs files between them."""
    steps = "trainer.max_steps" if command == "train" else "training_steps"
    settings[steps] = settings.validation_images = count
    if command == "evaluate":
        settings.images = count
    settings.out = mkdtemp(prefix="ganprior-")
    atexit.register(shutil.rmtree, settings.out, ignore_errors=True)
    settings.trainer.logger, settings.wandb.mode = None, "disabled"
    _say_once("This is a fast_dev_run: nothing is logged, and its folder is deleted at the end")


def _say_once(message: str) -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        log.warning(message)
