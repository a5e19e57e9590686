"""Lightning's Trainer, from the `--trainer.*` settings."""

import logging
import signal
import warnings
from collections.abc import Sequence
from copy import deepcopy
from datetime import timedelta
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins import CheckpointIO, Precision, TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from ganprior.errors import InputError, first_line
from ganprior.files.atomic import write_atomically
from ganprior.runtime.kernels import has_bfloat16
from ganprior.runtime.precision import require_supported
from lightning_modules.progress import StageProgress
from lightning_modules.ranks import stop_children

# Where the commands differ from Lightning, unless the user says otherwise.
DEFAULTS = {
    "accelerator": "auto",
    "devices": 1,
    "logger": False,
    "enable_model_summary": False,
    "enable_autolog_hparams": False,  # config.yaml has them.
    "num_sanity_val_steps": 0,
    "default_root_dir": "runs",  # In the working folder, SLURM jobs would load any hpc_ckpt_*.
}
# The strategies that leave each rank its own process and a whole network, by name.
DDP_NAMES = "ddp", "ddp_find_unused_parameters_true"


def build_trainer(
    settings: Namespace,
    callbacks: Sequence[Callback] = (),
    longest_wait: timedelta = timedelta(minutes=30),
    title: str = "",
    **fixed: Any,
) -> Trainer:
    """A Trainer that writes nothing unless it is asked to.

    Args:
        settings: Trainer's arguments. None is the default. Objects in them are copied, so that
            each stage starts with fresh ones, but loggers are shared.
        callbacks: They go before the user's.
        longest_wait: How long a rank waits for the others before it gives up.
        title: Of the progress bar.
        fixed: Arguments that override the settings.
    """
    _quieten_lightning()
    given = {name: value for name, value in vars(settings).items() if value is not None} | fixed
    arguments: dict[str, Any] = DEFAULTS | {
        name: value if name == "logger" else deepcopy(value) for name, value in given.items()
    }
    is_trial = arguments.pop("fast_dev_run", False)  # The commands have set its limits.
    callbacks = [_StopPromptly(), *callbacks, *as_list(arguments.get("callbacks"))]
    if arguments.get("enable_progress_bar", True) and not _has(callbacks, ProgressBar):
        callbacks.append(StageProgress(title))
    plugins = as_list(arguments.get("plugins"))
    if not _has(plugins, CheckpointIO):
        plugins.append(AtomicCheckpointIO())
    if arguments["accelerator"] == "auto":
        arguments["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if arguments["accelerator"] == "mps":
        require_supported(torch.device("mps"))
    if arguments.get("precision") == "auto":
        # Only a Trainer with steps to take trains. Solvers choose their own precision.
        is_free = "max_steps" in arguments and not _has(plugins, Precision)
        arguments["precision"] = fastest_precision(arguments["accelerator"]) if is_free else None
    arguments |= {
        "callbacks": callbacks,
        "plugins": plugins,
        "strategy": _strategy(arguments, longest_wait),
        "enable_checkpointing": _has(callbacks, Checkpoint),
        "inference_mode": False,  # Solvers need gradients.
        "use_distributed_sampler": False,  # It pads with duplicate images.
    }
    try:
        trainer = Trainer(**arguments)
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"bad --trainer settings: {first_line(error)}") from error
    if is_trial:  # Callbacks then save nothing, and those that need a logger find one.
        trainer.fast_dev_run, trainer.loggers = is_trial, [DummyLogger()]  # type: ignore[attr-defined]
    return trainer


def as_list(objects: Any) -> list[Any]:
    """Trainer takes one object, several, or None."""
    return list(objects) if isinstance(objects, list | tuple) else [objects] if objects else []


def _has(objects: Sequence[object], kind: type) -> bool:
    return any(isinstance(each, kind) for each in objects)


def _strategy(arguments: dict[str, Any], longest_wait: timedelta) -> Any:
    strategy = arguments.get("strategy", "auto")
    is_one = arguments["devices"] == 1 == arguments.get("num_nodes", 1)
    if arguments.get("sync_batchnorm") and not is_one and arguments["accelerator"] == "cpu":
        raise InputError("trainer.sync_batchnorm cannot be used, since PyTorch's needs GPUs")
    if is_one and (strategy in ("auto", "single_device") or type(strategy) is SingleDeviceStrategy):
        return "auto" if isinstance(strategy, str) else strategy
    if strategy in ("auto", *DDP_NAMES):
        strategy = DDPStrategy(timeout=longest_wait)
    if not isinstance(strategy, DDPStrategy) or strategy._start_method != "popen":
        raise InputError(
            "trainer.strategy must be auto, ddp or a DDPStrategy that neither spawns nor forks, "
            "since each rank keeps its process, and whole networks, from one stage to the next"
        )
    # Each of the GAN's two optimisers leaves the other's weights unused.
    strategy._ddp_kwargs["find_unused_parameters"] = True
    return strategy


def fastest_precision(accelerator: str) -> str:
    if has_bfloat16(accelerator):
        return "bf16-mixed"
    return "32-true" if accelerator == "cpu" else "16-mixed"


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer is atomic only if the temporary folder is on the same disk."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        if "://" in str(path):  # A bucket.
            return super().save_checkpoint(checkpoint, path, storage_options)
        torch.save(checkpoint, buffer := BytesIO())  # To a full disk, it raises no OSError.
        return write_atomically(Path(path), buffer.getvalue())


class _StopPromptly(Callback):
    """Keeps the program's own answer to SIGTERM.

    Lightning's waits for the end of the batch, can deadlock the ranks, and then exits with 0.
    """

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        signal.signal(signal.SIGTERM, self.handler)

    on_test_start = on_train_start  # type: ignore[assignment]

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        stop_children()  # Now, since finishing a W&B run may take a while.


def _quieten_lightning() -> None:
    for name in "lightning.pytorch", "lightning.fabric":
        logging.getLogger(name).setLevel(logging.WARNING)
    for name in "callbacks", "profilers":  # These speak only if the user has asked for them.
        logging.getLogger(f"lightning.pytorch.{name}").setLevel(logging.INFO)
    for advice in (
        ".*does not have many workers",  # Batches are already decoded.
        ".*resuming from a checkpoint that ended",  # The batch stream follows the step.
        ".*in eval mode at the start of training",  # A prior is frozen.
        ".*smaller than the logging interval",
        ".*exists and is not empty",  # The checkpoint lies beside the config.
        ".*but have no `validation_step`",  # The end-to-end network has no validation.
        ".*LeafSpec",
    ):
        warnings.filterwarnings("ignore", advice)
