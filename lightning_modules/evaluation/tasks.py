"""The problems of a config, as tasks."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

from ganprior import InputError
from ganprior.errors import printable
from ganprior.simulation import Simulation, find_simulation

View = Literal["plain", "rotated", "pairs"]


@dataclass(frozen=True)
class Task:
    """A problem at one setting, such as sensing at m=100.

    Attributes:
        options: Those that tell it from the problem's other tasks.
        solvers: Those to run on it.
        view: What its true images are: the held-out ones, those `rotated`, or `pairs` of them.
        recipe: Trains the prior for this task, in place of the experiment's.
    """

    problem: str
    options: dict[str, Any] = field(hash=False)
    simulation: Simulation
    solvers: tuple[str, ...]
    view: View = "plain"
    recipe: str | None = None

    def __str__(self) -> str:
        return f"{self.problem} {self.setting}"

    @property
    def setting(self) -> str:
        words = " ".join(f"{name}={value}" for name, value in self.options.items())
        return printable(words) + " rotated" * (self.view == "rotated")  # It may name a file.

    @property
    def m(self) -> int | None:
        """The number of measurements, in a problem that takes it as an option."""
        return getattr(self.simulation, "m", None)


def parse_tasks(problems: Iterable[str | dict[str, Any]], solvers: Sequence[str]) -> list[Task]:
    """From a config: a name, or a `name` with options. A list of values gives a task for each.

    Args:
        solvers: For each problem that does not list its own.
    """
    tasks: dict[str, Task] = {}
    for entry in problems:
        options: dict[str, Any] = {"name": entry} if isinstance(entry, str) else dict(entry)
        if "name" not in options:
            raise InputError(f"the problem {entry} has no name")
        if [] in options.values():
            raise InputError(f"the problem {entry} has an empty list")
        for name in "name", "solvers", "recipe":
            if None in _as_list(options.get(name, [])):
                raise InputError(f"in the problem {entry}, {name} has no value")
        problem = str(options.pop("name"))
        own = tuple(map(str, _as_list(options.pop("solvers", list(solvers)))))
        for values in product(*map(_as_list, options.values())):
            task = _task(problem, dict(zip(options, map(_number_if_possible, values), strict=True)))
            earlier = tasks.get(str(task), task).solvers
            tasks[str(task)] = replace(task, solvers=tuple(dict.fromkeys(earlier + own)))
    return list(tasks.values())


def _task(problem: str, options: dict[str, Any]) -> Task:
    rotated, recipe = options.pop("rotated", False), options.pop("recipe", None)
    simulation = find_simulation(problem, **options)
    shown = simulation.describe([*options]) | ({} if recipe is None else {"recipe": recipe})
    if not isinstance(rotated, bool) or (rotated and simulation.is_mixture):
        raise InputError(f"{rotated!r} is not a valid rotated for {problem}")
    view: View = "pairs" if simulation.is_mixture else "rotated" if rotated else "plain"
    if recipe is not None and (view != "plain" or not isinstance(recipe, str)):
        raise InputError(f"{recipe!r} is not a valid recipe for {problem}")
    return Task(problem, shown, simulation, (), view, recipe)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _number_if_possible(value: Any) -> Any:
    """YAML reads 1e-3 as text."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value
