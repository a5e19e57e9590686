"""The error raised for input that the user can correct."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from numbers import Real
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name: the closest matches, or else every choice."""
    choices = list(known)
    if close := get_close_matches(str(name), choices):
        return InputError(f"unknown {kind} {name!r}; did you mean {' or '.join(close)}?")
    return InputError(f"unknown {kind} {name!r}; choose from {', '.join(choices)}")


def look_up(kind: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise unknown_name(kind, name, table)
    return table[name]


def require_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not (isinstance(value, Real) and value > 0):
            raise InputError(f"{name} must be positive, not {value!r}")


def printable(text: object) -> str:
    """With control characters and undecodable bytes spelt out, so that a name stays text."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit inside one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
