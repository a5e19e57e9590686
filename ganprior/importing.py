"""A user's own code, by its import path."""

from pkgutil import resolve_name
from typing import Any

from ganprior.errors import InputError, first_line


def is_import_path(name: object) -> bool:
    """`module:attribute` or `module.attribute`. No built-in name has either mark."""
    return isinstance(name, str) and (":" in name or "." in name)


def imported(kind: str, path: str) -> Any:
    try:
        return resolve_name(path)
    except (AttributeError, ImportError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot load the {kind} {path}: {first_line(error)}") from error
