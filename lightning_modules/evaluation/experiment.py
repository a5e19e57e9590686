"""What an evaluation runs."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ganprior import InputError, Prior, Solution, solve
from ganprior.errors import NotApplicable
from ganprior.importing import is_import_path
from ganprior.operators import Operator
from ganprior.priors.prior import Product, pair
from ganprior.problem import Problem
from ganprior.solvers import Auto, Map
from ganprior.solvers.presets import find_solver
from ganprior.solvers.solver import Custom, Solver
from lightning_modules.data import HeldOut
from lightning_modules.data.phased import with_phase
from lightning_modules.evaluation.methods import PROJECTION, Method
from lightning_modules.evaluation.tasks import Task

# What stands for an image, under a prior for any size.
BLANK_SHAPE = 3, 48, 48


@dataclass(frozen=True, eq=False)
class Experiment:
    """Tasks under one seed, and their prior. A mixture's second image may have another.

    A `solver` argument is a label, which is the solver's name unless the config gives another.

    Attributes:
        options: By name, for each solver that has learned something.
        trained_priors: For each recipe that a task names.
    """

    prior: Prior
    tasks: Sequence[Task]
    search: str = "fast"
    seed: int = 0
    second_prior: Prior | None = None
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    trained_priors: Mapping[str, Prior] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.tasks or not all(task.solvers for task in self.tasks):
            raise InputError("an experiment needs at least one problem and one solver")
        for label in self.methods:
            self._check(label)

    @cached_property
    def methods(self) -> dict[str, Method]:
        return {label: task.methods[label] for task in self.tasks for label in task.solvers}

    @property
    def solvers(self) -> list[str]:
        """Their names and import paths, and not their labels."""
        return list(dict.fromkeys(method.name for method in self.methods.values()))

    def references(self, task: Task) -> list[str]:
        """A table's rows beside the solvers: the projection, if there is a generator."""
        return [] if self.prior_for(task).generator is None else [PROJECTION]

    def solver(self, label: str) -> Solver:
        """At the first value of each grid, since a user's function may have no default."""
        method = self.methods[label]
        search = method.search or self.search
        return find_solver(method.name, self.prior, search=search, **method.first_options)

    def search_of(self, solver: str) -> str:
        """A user's solver has the search that it names itself, if any."""
        method = self.methods[solver]
        if not is_import_path(method.name):
            return method.search or self.search
        search = getattr(self.solver(solver), "search", "")
        return search if isinstance(search, str) else ""

    def default_lambda(self, solver: str) -> float | None:
        return None if (lam := self.solver(solver).lam) is None else float(lam)

    def swept_options(self, solver: str) -> list[str]:
        """Those with a list of values, and last λ, unless the solver has none or it is fixed."""
        method = self.methods[solver]
        has_lambda = "lam" not in method.options and self.default_lambda(solver) is not None
        return [option for option in method.grids if option != "lam"] + ["lam"] * has_lambda

    def tuned_solvers(self, task: Task) -> list[str]:
        """Those whose λ is swept."""
        return [solver for solver in task.solvers if "lam" in self.swept_options(solver)]

    def _check(self, label: str) -> None:
        method = self.methods[label]
        try:
            solver = self.solver(label)
        except InputError as error:
            if not (method.options or method.grids):
                raise
            raise InputError(f"{label}: {error}") from error
        if method.search and self.search_of(label) != method.search:
            raise InputError(f"the solver {label} has no search to set")
        # A function's arguments are its own affair. A `Solver`'s take the type of their default.
        defaults = {} if isinstance(solver, Custom) else vars(find_solver(method.name, self.prior))
        given = {option: [value] for option, value in method.options.items()} | dict(method.grids)
        for option, values in given.items():
            for value in values:
                if not _is_valid(
                    option, value, defaults.get(option, value), is_import_path(method.name)
                ):
                    raise InputError(f"{value!r} is not a valid {option} for {label}")

    def applicable(self, task: Task) -> Task:
        """The task without the solvers that cannot serve it, judged on a blank image."""
        prior = self.prior_for(task)
        blank = torch.zeros(1, *(prior.image_shape or BLANK_SHAPE), device=prior.device)
        blank = task.simulation.crop(blank)
        y, operator = task.simulation(blank, ["blank"], self.seed)
        problem, serving = Problem(y, operator, blank.shape[1:], torch.zeros(1)), []
        for solver in task.solvers:
            with suppress(NotApplicable):
                self.solver(solver).require(problem, prior)
                serving.append(solver)
        return replace(task, solvers=tuple(serving))

    def diagnosed_tasks(self) -> list[Task]:
        descended = (task for task in self.tasks if task.m and task.labels_of("pgd"))
        return [
            t
            for t in descended
            if t.view == "plain"
            and not t.recipe
            and not t.simulation.is_folded
            and self.references(t)
        ]

    def prior_for(self, task: Task) -> Prior:
        if task.view == "pairs":
            return Product(self.prior, self.second_prior or self.prior)
        return self.trained_priors.get(task.recipe or "", self.prior)

    def truth(self, task: Task, held_out: HeldOut) -> Tensor:
        images = held_out.images.to(self.prior.device)
        if task.view == "pairs":
            assert held_out.partners is not None
            return pair(images, held_out.partners.to(images.device))
        shape = self.prior_for(task).image_shape
        if shape and shape[0] == 2 != images.shape[1]:
            return with_phase(images, held_out.ids)
        images = images.rot90(dims=(2, 3)) if task.view == "rotated" else images
        return (images if shape else task.simulation.crop(images)).contiguous()

    def measure(self, task: Task, held_out: HeldOut) -> tuple[Tensor, Tensor, Operator]:
        """The true images on the prior's device, their measurements, and the operator."""
        truth = self.truth(task, held_out)
        return truth, *task.simulation(truth, held_out.ids, self.seed)

    def solve(
        self,
        task: Task,
        solver: str,
        y: Tensor,
        operator: Operator,
        shape: Sequence[int],
        **options: Any,
    ) -> Solution:
        """`shape` is that of one true image, which y may not show."""
        method, prior = self.methods[solver], self.prior_for(task)
        options = {**self.options.get(method.name, {}), **method.options, **options}
        options |= {"search": method.search or self.search, "seed": self.seed}
        # Whoever measures counts knows that they are counts.
        if task.simulation.noise_kind == "poisson" and isinstance(self.solver(solver), Auto | Map):
            options.setdefault("noise", "poisson")
        return solve(y, operator, prior, method.name, shape=shape[-3:], **options)


def _is_valid(option: str, value: object, default: object, is_own: bool) -> bool:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if option == "lam":
        return is_number and 0 <= value < math.inf  # type: ignore[operator]
    if default is None:
        return is_number or is_own
    if isinstance(default, tuple):  # YAML has only lists.
        return isinstance(value, list | tuple)
    return type(value) is type(default) or (is_number and type(default) is float)
