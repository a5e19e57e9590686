"""The error raised for input that the user can correct."""

import math
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from numbers import Real

# Control characters other than a line break, overrides of the text's direction, and stray bytes.
UNSAFE = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


class NotApplicable(InputError):
    """A solver cannot serve this problem or this prior. The message says what it needs."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name: the closest matches, or else every choice."""
    choices = list(known)
    if close := get_close_matches(str(name), choices):
        return InputError(f"unknown {kind} {name!r}; did you mean {' or '.join(close)}?")
    return InputError(f"unknown {kind} {name!r}; choose from {', '.join(choices)}")


def look_up[T](kind: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise unknown_name(kind, name, table)
    return table[name]


def require_positive(kind: type = Real, /, **settings: float) -> None:
    """`kind` is `int` for counts."""
    for name, value in settings.items():
        if isinstance(value, bool) or not (isinstance(value, kind) and 0 < value < math.inf):
            wanted = "a positive whole number" if kind is int else "positive"
            raise InputError(f"{name} must be {wanted}, not {value!r}")


def printable(text: object) -> str:
    """With control characters and undecodable bytes spelt out, so that a name stays text."""
    return re.sub(UNSAFE, lambda found: ascii(found[0])[1:-1], str(text))


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit inside one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
