"""Settings from a bundled or a user's YAML config, overridden by dotted options."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace, set_dumper

from ganprior.errors import InputError, first_line, unknown_name
from lightning_modules.cli.trainer_options import add_object_arguments, reconcile

# With YAML's own escapes, a config is the same in whatever encoding it is saved.
set_dumper("yaml", lambda config: yaml.safe_dump(config, sort_keys=False))


class _Parser(ArgumentParser):
    def instantiate(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().instantiate(*arguments, **options)
        except InputError:
            raise
        except Exception as error:  # A callback or a logger may raise anything.
            raise InputError(f"bad --trainer settings: {first_line(error)}") from error


def bundled_configs(kind: str) -> dict[str, Path]:
    folder = Path(str(files("ganprior_configs"))) / kind
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def new_parser(command: str, description: str | None) -> ArgumentParser:
    return _Parser(
        prog=f"ganprior {command}", description=description, exit_on_error=False, allow_abbrev=False
    )


def parse(
    parser: ArgumentParser, arguments: Sequence[str], kind: str, default: str
) -> tuple[Namespace, str]:
    """The settings, and the name of the last config that they start from.

    Args:
        kind: The folder of bundled configs, `train` or `evaluate`.
        default: The config to use if none is named.
    """
    # Configs are taken out first, so that options override them wherever they stand.
    front = argparse.ArgumentParser(parser.prog, add_help=False, allow_abbrev=False)
    front.add_argument("--config", action="append")
    chosen, overrides = front.parse_known_args(arguments)
    parser.description = (
        f"{parser.description} --config takes a YAML file or one of "
        f"{', '.join(bundled_configs(kind))} (default: {default}). The options below override it."
    )
    paths = [find_config(name, kind) for name in chosen.config or [default]]
    return read_settings(parser, kind, paths, overrides), paths[-1].stem


def find_config(name: str, kind: str) -> Path:
    bundled = bundled_configs(kind)
    path = bundled.get(name, Path(name))
    if not path.is_file() and not path.suffix:
        raise unknown_name("config", name, bundled)
    # Import paths in the settings may name files beside the config, or in the working folder.
    folders = [Path.cwd()] if name in bundled else [path.resolve().parent, Path.cwd()]
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    return path


def read_settings(
    parser: ArgumentParser, kind: str, sources: Sequence[Path | dict], options: Sequence[str] = ()
) -> Namespace:
    """Each of the `sources` overrides those before it, and the `options` override them all."""
    configs = [_read(each) if isinstance(each, Path) else each for each in sources]
    names = [name for config in configs for name in _dotted_names(config)]
    names += [word[2:].partition("=")[0] for word in options if word.startswith("--")]
    names = [name.removesuffix("+") for name in names]
    parser.add_argument("--config", action="config", help="A later one overrides an earlier one.")
    add_object_arguments(parser, names)
    _check_names(names, parser)
    texts = [f"--config={yaml.safe_dump(config, sort_keys=False)}" for config in configs]
    try:
        settings = parser.parse_args([*texts, *options])
    except ArgumentError as error:
        raise InputError(_in_brief(error)) from error
    del settings["config"]
    _require_values(settings, parser)
    reconcile(settings, kind)
    return settings


def to_yaml(parser: ArgumentParser, settings: Namespace) -> str:
    """For config.yaml and the report. They are always UTF-8, so a name keeps its letters."""
    config = yaml.safe_load(parser.dump(settings, skip_unset=False))
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def _in_brief(error: ArgumentError) -> str:
    """On one line. For an object, jsonargparse lists its every argument, and every other class."""
    message = " ".join(str(error).replace("Parser key", "bad").split())
    cause = re.search("Problem with given class_path (.*?)( - | Known subcl| Source: |$)", message)
    return f"{message.partition(':')[0]}: {cause[1]}" if cause else message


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
    known = list(defaults.keys(branches=True))
    free_form = tuple(f"{name}." for name in defaults.keys())  # noqa: SIM118
    for name in names:
        if name not in [*known, "help", "print_config"] and not name.startswith(free_form):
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
