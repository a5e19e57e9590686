"""Resuming a killed run: its checkpoint, and a config.yaml that stays true to the training."""

import logging
import pickle
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import Tensor

from ganprior.errors import InputError, first_line
from lightning_modules.run_folder import CONFIG, read_config, split_config

FORMAT_VERSION = 1
# A checkpoint that does not record these was trained without them.
UNRECORDED = {"gan.reconstruction > 0": False, "gan.feature_critic": False}

log = logging.getLogger(__name__)


class LastCheckpoint(ModelCheckpoint):
    """Lightning's checkpoint after every validation, with a record of the run that it belongs to.

    Args:
        path: The checkpoint.
        identity: Plain values that a run must share with the checkpoint to go on from it.
        settings: More such values. Release 0.3 recorded them only in config.yaml, and it cannot
            read a longer identity.
        images: Validation images. A run must share at least one, so its data may move or grow,
            but not be swapped for other data.
    """

    def __init__(
        self, path: Path, identity: dict[str, Any], settings: dict[str, Any], images: Tensor
    ) -> None:
        super().__init__(
            path.parent, path.stem, save_on_train_epoch_end=False, enable_version_counter=False
        )
        self.path = path
        self.callback_states: dict[str, Any] = {}
        self.identity = identity
        self.settings = settings
        self.fingerprints = [zlib.crc32(image.numpy().tobytes()) for image in images]

    def state_dict(self) -> dict[str, Any]:
        return {}  # Lightning's holds absolute paths, and a run's folder may move.

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["callbacks"].pop("Timer", None)  # So that max_time counts from each start.
        checkpoint["ganprior"] = {
            "format_version": FORMAT_VERSION,
            "identity": self.identity,
            "settings": self.settings,
            "fingerprints": self.fingerprints,
        }

    def steps_done(self) -> int:
        """How far the checkpoint has got, after checking that this run can go on from it."""
        if not self.path.exists():
            return 0
        try:
            checkpoint = torch.load(self.path, map_location="cpu", weights_only=True)
            version = checkpoint["ganprior"]["format_version"]
        except (EOFError, KeyError, OSError, RuntimeError, pickle.UnpicklingError) as error:
            raise InputError(
                f"the checkpoint {self.path} is damaged: {first_line(error)}"
            ) from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has the newer format version {version}; upgrade ganprior"
            )
        out, entry = self.path.parent, checkpoint["ganprior"]
        require_unchanged(out, entry["identity"], self.identity)
        settings = entry.get("settings") or recorded_settings(out)
        require_unchanged(out, UNRECORDED | settings, self.settings)
        if set(self.fingerprints).isdisjoint(entry["fingerprints"]):
            raise InputError(f"{out} holds a run on other images; choose another --out")
        self.callback_states = checkpoint.get("callbacks", {})
        return int(checkpoint["global_step"])

    def was_stopped_by(self, callbacks: Iterable[Callback]) -> bool:
        """Whether an `EarlyStopping` among these ended the stage that `steps_done` has read."""
        stoppers = (each for each in callbacks if isinstance(each, EarlyStopping))
        states = (self.callback_states.get(each.state_key, {}) for each in stoppers)
        return any(state.get("stopping_reason") for state in states)


def recorded_settings(out: Path) -> dict[str, Any]:
    """The settings in config.yaml, by dotted name."""
    _, config = read_config(out)
    flat = {name: value for name, value in config.items() if not isinstance(value, dict)}
    return flat | {f"{g}.{k}": v for g in config if g not in flat for k, v in config[g].items()}


def amended(signed_config: str, true_values: dict[str, Any]) -> str:
    """The text of config.yaml with these values, by dotted name. Each that differs is reported."""
    signature, config = split_config(signed_config)
    for name, value in true_values.items():
        group, _, key = name.rpartition(".")
        section = config[group] if group else config
        if section[key] != value:
            log.info(f"{CONFIG} records {name} {value}, not {section[key]}, to match the training")
            section[key] = value
    return f"{signature}\n{yaml.safe_dump(config, sort_keys=False)}"


def require_unchanged(out: Path, stored: dict[str, Any], given: dict[str, Any]) -> None:
    for name, value in given.items():
        if stored.get(name, value) != value:
            raise InputError(
                f"{out} holds a run with {name} {stored[name]}, not {value}; choose another --out"
            )
