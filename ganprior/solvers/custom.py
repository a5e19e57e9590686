"""A user's own solver: a function of `(y, operator, prior)`, and of `lam` if it has a λ."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ganprior.errors import InputError
from ganprior.problem import Problem
from ganprior.runtime.rows import as_tensor, numbers_of
from ganprior.solution import Solution
from ganprior.solvers.preset import Preset
from ganprior.solvers.solver import conclude_at

# A user's solver may learn from its images together, so it is given all of them.
ALL = 2**32


def custom_preset(name: str, function: Callable[..., Any]) -> Preset:
    """The default of the function's `lam` is the centre of its sweep."""
    try:
        parameters = signature(function)
        parameters.bind("y", "operator", "prior")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the solver {name} must be a function of (y, operator, prior), with a default for "
            "any other argument"
        ) from error
    if (lam := parameters.parameters.get("lam")) is None:
        return Preset(Custom(name, function, tuned=False), batches=ALL)
    if not isinstance(lam.default, Real) or lam.default <= 0:
        raise InputError(f"the solver {name} needs a positive default for lam")
    return Preset(Custom(name, function, tuned=True), lam=float(lam.default), batches=ALL)


@dataclass(frozen=True)
class Custom:
    """The function is called once for each λ, so it gets a plain number."""

    name: str
    function: Callable[..., Any]
    tuned: bool

    def __call__(self, problem: Problem) -> Solution:
        x = problem.lam.new_empty(len(problem), *problem.prior.image_shape)
        for lam in problem.lam.unique():
            rows = numbers_of(problem.lam == lam)
            x[rows] = self._images(problem.take(rows), {"lam": lam.item()} if self.tuned else {})
        return conclude_at(problem, x)

    def _images(self, problem: Problem, options: dict[str, float]) -> Tensor:
        with torch.enable_grad():
            answer = self.function(problem.y, problem.operator, problem.prior, **options)
        x = answer.x if isinstance(answer, Solution) else answer
        expected = len(problem), *problem.prior.image_shape
        if getattr(x, "shape", None) != expected:
            found = tuple(x.shape) if hasattr(x, "shape") else type(x).__name__
            raise InputError(f"the solver {self.name} must give images, {expected}, not {found}")
        return as_tensor(x).detach().to(problem.lam)
