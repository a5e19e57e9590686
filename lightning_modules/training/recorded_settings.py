"""A resumed run's config.yaml, which must describe the training that took place."""

import logging
from pathlib import Path
from typing import Any

import yaml

from ganprior.errors import InputError
from lightning_modules.run_folder import CONFIG, SIGNATURE

log = logging.getLogger(__name__)


def recorded_settings(out: Path) -> dict[str, Any]:
    """The settings in config.yaml, by dotted name. There are none unless ganprior wrote it."""
    path = out / CONFIG
    if not path.exists() or not path.read_bytes().startswith(SIGNATURE.encode()):
        return {}
    try:
        return _flatten(yaml.safe_load(path.read_bytes()))
    except (AttributeError, yaml.YAMLError) as error:
        raise InputError(f"{path} is damaged; mend it or delete it") from error


def amended(signed_config: str, true_values: dict[str, Any]) -> str:
    """The text of config.yaml with these values, by dotted name. Each that differs is reported."""
    signature, _, text = signed_config.partition("\n")
    config = yaml.safe_load(text)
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


def _flatten(config: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat
