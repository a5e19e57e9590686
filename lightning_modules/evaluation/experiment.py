"""What an evaluation runs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from torch import Tensor

from ganprior import InputError, Prior, Solution, solve
from ganprior.operators import Operator
from ganprior.simulation import Simulation, find_simulation
from ganprior.solvers.presets import find_preset
from lightning_modules.data import HeldOut

PROJECTION = "projection"


@dataclass(frozen=True)
class Task:
    """A problem at one setting, such as sensing at m=100."""

    problem: str
    setting: str
    simulation: Simulation

    def __str__(self) -> str:
        return f"{self.problem} {self.setting}"

    @property
    def m(self) -> int | None:
        return getattr(self.simulation, "m", None)


@dataclass(frozen=True, eq=False)
class Experiment:
    """Every solver on every task, with one prior."""

    prior: Prior
    tasks: Sequence[Task]
    solvers: Sequence[str]
    search: str = "fast"
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.tasks or not self.solvers:
            raise InputError("an experiment needs at least one problem and one solver")
        for solver in self.solvers:
            find_preset(solver, self.prior).solver(self.search)

    def default_lambda(self, solver: str) -> float | None:
        return find_preset(solver, self.prior).lam

    def tuned_solvers(self) -> list[str]:
        return [solver for solver in self.solvers if self.default_lambda(solver) is not None]

    def measure(self, task: Task, held_out: HeldOut) -> tuple[Tensor, Tensor, Operator]:
        """The true images on the prior's device, their measurements, and the operator."""
        truth = held_out.images.to(self.prior.device)
        return truth, *task.simulation(truth, held_out.ids, self.seed)

    def solve(
        self, solver: str, y: Tensor, operator: Operator, lam: float | Tensor | None
    ) -> Solution:
        return solve(y, operator, self.prior, solver, lam=lam, search=self.search, seed=self.seed)


def parse_tasks(problems: Iterable[str | dict[str, Any]]) -> list[Task]:
    """From a config: a name, or a `name` with options. A list of values gives a task for each."""
    tasks = {}
    for entry in problems:
        options = {"name": entry} if isinstance(entry, str) else dict(entry)
        if "name" not in options:
            raise InputError(f"the problem {entry} has no name")
        problem = str(options.pop("name"))
        choices = [value if isinstance(value, list) else [value] for value in options.values()]
        for values in product(*choices):
            chosen = dict(zip(options, map(_number_if_possible, values), strict=True))
            simulation = find_simulation(problem, **chosen)
            task = Task(problem, _setting(simulation, chosen), simulation)
            tasks[str(task)] = task
    return list(tasks.values())


def _number_if_possible(value: Any) -> Any:
    """YAML reads 1e-3 as text."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def _setting(simulation: Simulation, chosen: dict[str, Any]) -> str:
    """The problem's own options, and the noise where that is its only option or was chosen."""
    names = [field.name for field in fields(simulation) if field.name != "noise"]
    if not names or "noise" in chosen:
        names.append("noise")
    return " ".join(f"{name}={getattr(simulation, name)}" for name in names)
