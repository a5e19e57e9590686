"""Settings from a bundled or a user's YAML config, overridden by dotted options."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Literal

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace

from ganprior.errors import InputError, unknown_name


def bundled_configs(kind: str) -> dict[str, Path]:
    folder = Path(str(files("ganprior_configs"))) / kind
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def new_parser(command: str, description: str | None) -> ArgumentParser:
    return ArgumentParser(
        prog=f"ganprior {command}", description=description, exit_on_error=False, allow_abbrev=False
    )


def parse(
    parser: ArgumentParser, arguments: Sequence[str], kind: str, default: str
) -> tuple[Namespace, str]:
    """The settings, and the name of the config that they start from.

    Args:
        kind: The folder of bundled configs, `train` or `evaluate`.
        default: The config to use if none is named.
    """
    bundled = bundled_configs(kind)
    front = argparse.ArgumentParser(parser.prog, add_help=False, allow_abbrev=False)
    front.add_argument("--config", default=default)
    front.add_argument("--print_config", action="store_true")
    chosen, overrides = front.parse_known_args(arguments)
    parser.description = (
        f"{parser.description} --config takes a YAML file or one of {', '.join(bundled)} "
        f"(default: {default}). The options below override it, and --print_config shows the result."
    )
    path = bundled.get(chosen.config, Path(chosen.config))
    if not path.is_file() and not path.suffix:
        raise unknown_name("config", chosen.config, bundled)
    config = _read(path)
    # Import paths in the settings may name files beside the config, or in the working folder.
    folders = [Path.cwd()] if chosen.config in bundled else [path.resolve().parent, Path.cwd()]
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    options = [word[2:].partition("=")[0] for word in overrides if word.startswith("--")]
    _check_names([*_dotted_names(config), *options], parser)
    try:
        settings = parser.parse_args(overrides, namespace=parser.parse_object(config))
    except ArgumentError as error:
        raise InputError(" ".join(str(error).replace("Parser key", "bad").split())) from error
    _require_values(settings, parser)
    if chosen.print_config:
        # With YAML's own escapes, it is the same config in whatever encoding it is saved.
        print(yaml.safe_dump(yaml.safe_load(to_yaml(parser, settings)), sort_keys=False), end="")
        raise SystemExit
    return settings, path.stem


def to_yaml(parser: ArgumentParser, settings: Namespace) -> str:
    return parser.dump(settings, skip_unset=False)


def _read(path: Path) -> dict:
    try:
        config = yaml.safe_load(path.read_bytes())
    except FileNotFoundError as error:
        raise InputError(f"the config file {path} does not exist") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} must hold settings, as `name: value` lines")
    return config


def _check_names(names: Iterable[str], parser: ArgumentParser) -> None:
    """jsonargparse rejects unknown names too, but it suggests no match."""
    defaults = parser.get_defaults()
    known, free_form = list(defaults.keys(branches=True)), list(defaults.keys())
    for name in names:
        if name not in [*known, "help"] and name.rpartition(".")[0] not in free_form:
            raise unknown_name("setting", name, known)


def _require_values(settings: Namespace, parser: ArgumentParser) -> None:
    """jsonargparse lets any setting be null. Only those that are null by default may be."""
    for name, default in parser.get_defaults().items(branches=True):
        if default is not None and settings.get(name) is None:
            raise InputError(f"the setting {name} has no value")


def _dotted_names(config: dict) -> Iterator[str]:
    for name, value in config.items():
        yield str(name)
        if isinstance(value, dict):
            yield from (f"{name}.{inner}" for inner in value)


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
    parser.add_argument(
        "--trainer.strategy",
        type=Literal["auto", "ddp"],
        default="auto",
        help="auto is ddp on more than one device.",
    )
