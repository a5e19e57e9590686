"""Lightning's Trainer, from the `--trainer.*` settings."""

import logging
import warnings
from datetime import timedelta
from typing import Any

import torch
from jsonargparse import ArgumentParser, Namespace
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.strategies import DDPStrategy

from ganprior.errors import InputError, first_line

# A rank that has finished its share of an evaluation waits for the slowest one.
LONGEST_WAIT = timedelta(hours=24)


def add_device_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trainer.accelerator", type=str, default="auto", help="cpu or cuda; auto prefers cuda."
    )
    parser.add_argument(
        "--trainer.devices",
        type=int | list[int] | str,
        default=1,
        help="GPUs, or CPU processes, on each node.",
    )
    parser.add_argument("--trainer.num_nodes", type=int, default=1)


def build_trainer(settings: Namespace, **fixed: Any) -> Trainer:
    """`fixed` holds the arguments that are not the user's to set."""
    _quieten_lightning()
    arguments = settings.as_dict() | fixed
    if arguments["accelerator"] == "auto":
        arguments["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if arguments.get("precision") == "auto":
        arguments["precision"] = fastest_precision(arguments["accelerator"])
    if arguments["devices"] != 1 or arguments["num_nodes"] > 1:
        # Each of the two optimisers leaves the other's weights unused.
        arguments["strategy"] = DDPStrategy(find_unused_parameters=True, timeout=LONGEST_WAIT)
    try:
        return Trainer(
            **arguments,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
            inference_mode=False,  # Solvers need gradients.
            use_distributed_sampler=False,  # It pads with duplicate images.
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"bad --trainer settings: {first_line(error)}") from error


def fastest_precision(accelerator: str) -> str:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if accelerator == "cpu":
        return "bf16-mixed" if torch.cpu.get_capabilities().get("avx512_bf16") else "32-true"
    native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if native else "16-mixed"


def _quieten_lightning() -> None:
    for name in "lightning.pytorch", "lightning.fabric":
        logging.getLogger(name).setLevel(logging.WARNING)
    for advice in (
        ".*does not have many workers",  # Batches are already decoded.
        ".*resuming from a checkpoint that ended",  # The batch stream follows the step.
        ".*LeafSpec",
    ):
        warnings.filterwarnings("ignore", advice)
