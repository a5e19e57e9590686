"""Lightning's Trainer, from the `--trainer.*` settings."""

import logging
import os
import signal
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from jsonargparse import Namespace
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.strategies import DDPStrategy

from ganprior.errors import InputError, first_line
from ganprior.runtime.kernels import has_bfloat16
from lightning_modules.ranks import stop_children


def build_trainer(
    settings: Namespace,
    callbacks: Sequence[Callback] = (),
    longest_wait: timedelta = timedelta(minutes=30),
    **fixed: Any,
) -> Trainer:
    """A Trainer that writes nothing by itself.

    Args:
        longest_wait: How long a rank waits for the others before it gives up.
        fixed: Further arguments, which are not the user's to set.
    """
    _quieten_lightning()
    arguments = settings.as_dict() | fixed
    if arguments["accelerator"] == "auto":
        arguments["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if arguments.get("precision") == "auto":
        arguments["precision"] = fastest_precision(arguments["accelerator"])
    if arguments["devices"] != 1 or arguments["num_nodes"] > 1 or arguments["strategy"] == "ddp":
        # Each of the two optimisers leaves the other's weights unused.
        arguments["strategy"] = DDPStrategy(find_unused_parameters=True, timeout=longest_wait)
    try:
        return Trainer(
            **arguments,
            callbacks=[_StopPromptly(), *callbacks],
            default_root_dir=os.devnull,  # Under SLURM, it would load any hpc_ckpt_* there.
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
            inference_mode=False,  # Solvers need gradients.
            use_distributed_sampler=False,  # It pads with duplicate images.
        )
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"bad --trainer settings: {first_line(error)}") from error


def fastest_precision(accelerator: str) -> str:
    if has_bfloat16(accelerator):
        return "bf16-mixed"
    return "32-true" if accelerator == "cpu" else "16-mixed"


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
    for advice in (
        ".*does not have many workers",  # Batches are already decoded.
        ".*resuming from a checkpoint that ended",  # The batch stream follows the step.
        ".*in eval mode at the start of training",  # A prior is frozen.
        ".*smaller than the logging interval",
        ".*LeafSpec",
    ):
        warnings.filterwarnings("ignore", advice)
