"""What an evaluation runs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ganprior import InputError, Prior, Solution, solve
from ganprior.errors import NotApplicable
from ganprior.operators import Operator
from ganprior.priors.prior import Product, pair
from ganprior.problem import Problem
from ganprior.solvers.presets import find_solver
from ganprior.solvers.solver import Solver
from lightning_modules.data import HeldOut
from lightning_modules.data.phased import with_phase
from lightning_modules.evaluation.tasks import Task

PROJECTION = "projection"
# What stands for an image, under a prior for any size.
BLANK_SHAPE = 3, 48, 48


@dataclass(frozen=True, eq=False)
class Experiment:
    """Tasks, and the prior that solves them. A mixture's second image may have another.

    Attributes:
        options: For each solver that has learned something.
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
        for solver in self.solvers:
            self.solver(solver)

    @property
    def solvers(self) -> list[str]:
        return list(dict.fromkeys(solver for task in self.tasks for solver in task.solvers))

    def references(self, task: Task) -> list[str]:
        """A table's rows beside the solvers: the projection, if there is a generator."""
        return [] if self.prior_for(task).generator is None else [PROJECTION]

    def solver(self, name: str) -> Solver:
        return find_solver(name, self.prior, search=self.search)

    def default_lambda(self, solver: str) -> float | None:
        return None if (lam := self.solver(solver).lam) is None else float(lam)

    def tuned_solvers(self, task: Task) -> list[str]:
        return [solver for solver in task.solvers if self.default_lambda(solver) is not None]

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
        descended = (task for task in self.tasks if task.m and "pgd" in task.solvers)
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
        prior, options = self.prior_for(task), {**self.options.get(solver, {}), **options}
        return solve(
            y,
            operator,
            prior,
            solver,
            shape=shape[-3:],
            search=self.search,
            seed=self.seed,
            **options,
        )
