"""The problems of a config, as tasks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

from torch import Tensor

from ganprior import InputError
from ganprior.errors import printable
from ganprior.simulation import Simulation, find_simulation
from lightning_modules.evaluation.methods import Listed, Method, as_number, parse_methods
from lightning_modules.evaluation.metrics import luma

View = Literal["plain", "rotated", "pairs"]
# The options that choose and score the test images, and so are not the simulation's.
PROTOCOL = {"test_set": str, "images": int, "luma": bool, "border": int}


@dataclass(frozen=True)
class Task:
    """A problem at one setting, such as sensing at m=100.

    Attributes:
        options: Those that tell it from the problem's other tasks.
        solvers: The labels of those to run on it.
        view: What its true images are: the held-out ones, those `rotated`, or `pairs` of them.
        recipe: Trains the prior for this task, in place of the experiment's.
        test_set: The subfolder that holds its test images, in place of the test split.
        images: The most test images that it takes.
        luma: Whether it is scored on luma alone.
        border: The pixels at each edge that its scores leave out.
        prior: The name or path of its prior, as the config gives it.
        names_prior: Whether its own name has the prior's, as in a run that compares several.
        methods: What each label of the config stands for.
    """

    problem: str
    options: dict[str, Any] = field(hash=False)
    simulation: Simulation
    solvers: tuple[str, ...]
    view: View = "plain"
    recipe: str | None = None
    test_set: str | None = None
    images: int | None = None
    luma: bool = False
    border: int = 0
    prior: str = ""
    names_prior: bool = False
    methods: Mapping[str, Method] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return f"{self.heading} {self.setting}"

    @property
    def heading(self) -> str:
        """What the tasks share that differ in their setting alone."""
        return f"{printable(self.prior)}: " * self.names_prior + self.problem

    @property
    def setting(self) -> str:
        words = " ".join(f"{name}={value}" for name, value in self.options.items())
        return printable(words) + " rotated" * (self.view == "rotated")  # It may name a file.

    @property
    def m(self) -> int | None:
        """The number of measurements, in a problem that takes it as an option."""
        return getattr(self.simulation, "m", None)

    def labels_of(self, name: str) -> list[str]:
        """Those under which the solver of that name runs."""
        return [label for label in self.solvers if self.methods[label].name == name]

    def scored(self, x: Tensor) -> Tensor:
        """What of the images counts in the scores."""
        height, width = x.shape[-2:]
        if min(height, width) <= 2 * self.border:
            raise InputError(f"border={self.border} leaves nothing of {height}×{width} pixels")
        x = x[..., self.border : height - self.border, self.border : width - self.border]
        return luma(x.flatten(0, -4)).unflatten(0, x.shape[:-3]) if self.luma else x


def parse_tasks(problems: Iterable[Listed], solvers: Sequence[Listed]) -> list[Task]:
    """From a config: a name, or a `name` with options. A list of values gives a task for each.

    Args:
        solvers: For each problem that does not list its own.
    """
    tasks: dict[str, Task] = {}
    methods: dict[str, Method] = {}
    shared = parse_methods(solvers, methods)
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
        own = parse_methods(_as_list(options.pop("solvers", list(shared))), methods)
        for values in product(*map(_as_list, options.values())):
            task = _task(problem, dict(map(_typed, options, values, strict=True)))
            earlier = tasks.get(str(task), task).solvers
            tasks[str(task)] = replace(task, solvers=tuple(dict.fromkeys(earlier + own)))
    return [replace(task, methods=methods) for task in tasks.values()]


def _task(problem: str, options: dict[str, Any]) -> Task:
    rotated, recipe = options.pop("rotated", False), options.pop("recipe", None)
    protocol = {name: options.pop(name) for name in PROTOCOL if name in options}
    for name, value in protocol.items():
        least = 1 if name == "images" else 0
        if type(value) is not PROTOCOL[name] or (isinstance(value, int) and value < least):
            raise InputError(f"{value!r} is not a valid {name} for {problem}")
    simulation = find_simulation(problem, **options)
    shown = simulation.describe([*options]) | ({} if recipe is None else {"recipe": recipe})
    if not isinstance(rotated, bool) or (rotated and simulation.is_mixture):
        raise InputError(f"{rotated!r} is not a valid rotated for {problem}")
    view: View = "pairs" if simulation.is_mixture else "rotated" if rotated else "plain"
    if recipe is not None and (view != "plain" or not isinstance(recipe, str)):
        raise InputError(f"{recipe!r} is not a valid recipe for {problem}")
    return Task(problem, shown | protocol, simulation, (), view, recipe, **protocol)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _typed(name: str, value: Any) -> tuple[str, Any]:
    """YAML reads a folder named 2024 as a number."""
    return name, str(value) if name == "test_set" and value is not None else as_number(value)
