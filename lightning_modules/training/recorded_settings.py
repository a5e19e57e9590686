"""A resumed run's config.yaml, which must describe the training that took place."""

import logging
from pathlib import Path
from typing import Any

import yaml

from ganprior.errors import InputError
from lightning_modules.run_folder import CONFIG, read_config, split_config

log = logging.getLogger(__name__)


def recorded_settings(out: Path) -> dict[str, Any]:
    """The settings in config.yaml, by dotted name."""
    _, config = read_config(out)
    groups = (name for name in config if isinstance(config[name], dict))
    flat = {name: value for name, value in config.items() if not isinstance(value, dict)}
    return flat | {f"{name}.{key}": value for name in groups for key, value in config[name].items()}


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
