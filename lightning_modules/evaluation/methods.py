"""The solvers of a config, each with its label and options."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ganprior import InputError
from ganprior.errors import look_up, printable

PROJECTION = "projection"
# The rows that a report adds by itself.
RESERVED_LABELS = PROJECTION, "truth", "measurement", "photograph"
# The evaluation gives these to `solve`.
RESERVED_OPTIONS = "y", "operator", "prior", "solver", "shape", "seed", "history"

type Listed = str | dict[str, Any]


@dataclass(frozen=True)
class Method:
    """A solver as it is compared: one row of a table.

    Attributes:
        name: A name in `SOLVERS`, or an import path.
        search: Its own, in place of the experiment's.
        options: Those of `solve` that are fixed. With `lam` among them, λ is not swept.
        grids: For each option that is swept, the values to try.
    """

    name: str
    search: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    grids: Mapping[str, list[float]] = field(default_factory=dict)

    @property
    def first_options(self) -> dict[str, Any]:
        """The fixed ones, and the first value of each grid."""
        return {**self.options, **{name: grid[0] for name, grid in self.grids.items()}}


def parse_methods(entries: Iterable[Listed], known: dict[str, Method]) -> tuple[str, ...]:
    """The labels of a config's solvers. Each is a name, or a `name` with a `label` and options.

    Args:
        known: The methods so far, by label. An entry may be one of its labels, or else is added.
    """
    labels = []
    for entry in entries:
        if isinstance(entry, dict):
            label, method = _method(entry)
        else:
            label, method = str(entry), known.get(str(entry), Method(str(entry)))
        if known.setdefault(label, method) != method:
            raise InputError(f"two different solvers are called {label}; give each its own label")
        labels.append(label)
    return tuple(dict.fromkeys(labels))


def _method(entry: dict[str, Any]) -> tuple[str, Method]:
    given = {str(option): value for option, value in entry.items()}
    if not isinstance(name := given.pop("name", None), str):
        raise InputError(f"the solver {entry} has no name")
    if empty := [option for option, value in given.items() if value in (None, [], "")]:
        raise InputError(f"in the solver {name}, {empty[0]} has no value")
    label, search = given.pop("label", name), given.pop("search", None)
    if isinstance(label, list | dict) or label in RESERVED_LABELS or not str(label).strip():
        raise InputError(f"{label!r} cannot be a solver's label")
    if search is not None:
        look_up("search", str(search), dict.fromkeys(("fast", "thorough", "paper")))
    options, grids = {}, {}
    for option, value in given.items():
        values = [as_number(each) for each in (value if isinstance(value, list) else [value])]
        if option in RESERVED_OPTIONS:
            raise InputError(f"the evaluation sets {option}, so the solver {name} cannot")
        if len(values) == 1:
            options[option] = values[0]
        elif all(type(each) in (int, float) for each in values):
            grids[option] = sorted(set(values))
        else:
            raise InputError(
                f"only numbers can be swept, so list {name} once for each {option}, with a label"
            )
    return " ".join(printable(label).split()), Method(name, search, options, grids)


def as_number(value: Any) -> Any:
    """YAML reads 1e-3 as text. Any other value stays as it is."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value
