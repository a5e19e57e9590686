"""What every solver shares: its checks, its batches, and how its answer becomes a solution."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from inspect import signature
from typing import Any, Self

import torch
from torch import Tensor

from ganprior.errors import InputError, NotApplicable, look_up
from ganprior.operators import Fourier, FourierMagnitude, Magnitude, Mask, Parametric, Radon
from ganprior.optim.minimise import Minimum
from ganprior.priors.prior import PARTS, Prior
from ganprior.problem import Problem, as_numbers
from ganprior.runtime.batching import batches
from ganprior.runtime.precision import true_float32
from ganprior.runtime.rows import checked_images, numbers_of
from ganprior.solution import Solution, Status

# What a solver may need of a problem: the words for an error, and the test.
REQUIREMENTS: dict[str, tuple[str, Callable[[Problem], bool]]] = {
    "known": ("an operator with no unknowns", lambda p: not isinstance(p.operator, Parametric)),
    "single": ("one image, not a mixture", lambda p: len(p.shape) == 3),
    "linear": ("a linear operator", Problem.is_linear),
    "mask": ("a mask", lambda p: isinstance(p.operator, Mask)),
    "fourier": ("Fourier measurements", lambda p: isinstance(p.operator, Fourier)),
    "sinogram": ("a sinogram", lambda p: isinstance(p.unweighted().operator, Radon)),
    "magnitudes": ("magnitude measurements", lambda p: isinstance(p.operator, Magnitude)),
    "fourier-magnitudes": (
        "the operator FourierMagnitude",
        lambda p: isinstance(p.operator, FourierMagnitude),
    ),
    "phases": ("phases; phase-pgd does not", lambda p: not isinstance(p.operator, Magnitude)),
}
LINEAR = "known", "single", "linear"


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """An immutable value, called as `solver(problem, prior)`. A subclass needs only `run`.

    Args:
        lam: λ: a number, or one for each image, (B,). None for a solver that has no λ.
        needs: The names of the prior's parts that it uses, and of its `REQUIREMENTS`.
    """

    lam: float | Tensor | None = None
    needs: tuple[str, ...] = ()

    @abstractmethod
    def run(self, problem: Problem, prior: Prior) -> Solution:
        """Solve one batch. `problem.lam` has λ for each of its rows."""

    def __call__(self, problem: Problem, prior: Prior) -> Solution:
        """Solve a batch at a time, so that beyond one batch memory grows only by the solution."""
        self.require(problem, prior)
        with search_mode():
            problem = self.with_own_rows(problem, prior)
            parts = batches(len(problem), self.values_per_image(problem, prior), problem.device)
            return Solution.join(
                (self.run(problem.take(r).calibrated(), prior) for r in parts), len(problem)
            )

    def with_options(self, **options: Any) -> Self:
        """A copy in which each option replaces the field of its name."""
        known = [field.name for field in fields(self) if field.name != "needs"]
        if unknown := options.keys() - known:
            takes = ", ".join(name for name in known if name != "lam" or self.lam is not None)
            raise InputError(
                f"this solver has no option {min(unknown)!r}; it takes {takes or 'none'}"
            )
        return replace(self, **options)

    def require(self, problem: Problem, prior: Prior) -> None:
        """Raise `NotApplicable`, with the first thing that is missing."""
        for need in self.needs:
            if need in PARTS:
                words, holds = f"a prior with {PARTS[need]}", getattr(prior, need) is not None
            else:
                words, test = look_up("requirement", need, REQUIREMENTS)
                holds = test(problem)
            if not holds:
                raise NotApplicable(f"this solver needs {words}")

    def with_own_rows(self, problem: Problem, prior: Prior) -> Problem:
        """With the fields that differ between images in the problem, where batches cut them."""
        lam = as_numbers("lam", 0 if self.lam is None else self.lam, problem.device).float()
        if lam.shape not in ((), (len(problem),)):
            raise InputError(
                f"lam must be a number or have shape ({len(problem)},), not {tuple(lam.shape)}"
            )
        if not (lam.isfinite() & (lam >= 0)).all():
            raise InputError("lam must be finite and not negative")
        return replace(problem, lam=lam.expand(len(problem)))

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        """About how many it holds at once, which sets the size of a batch."""
        return 4 * math.prod(problem.shape)


@contextmanager
def search_mode() -> Iterator[None]:
    """Whatever mode the caller is in, a search needs gradients, and a line search true float32."""
    with torch.inference_mode(False), torch.no_grad(), true_float32():
        yield


def conclude(problem: Problem, x: Tensor, method: str, minimum: Minimum | None = None) -> Solution:
    """The solution for an estimate x: clipped to [0, 1], with what y gives directly put back.

    Args:
        method: The name of the route that ran.
        minimum: The search that found x, if there was one.
    """
    finite = x.flatten(1).sum(1).isfinite() if minimum is None else minimum.value.isfinite()
    x = x.nan_to_num().clamp(0, 1)
    residual = problem.residual(x).norm(dim=1)
    finite &= residual.isfinite()
    converged = finite if minimum is None else minimum.converged
    return Solution(
        x=problem.operator.keep_known(x, problem.y),
        residual=residual,
        steps=torch.zeros_like(finite, dtype=torch.long) if minimum is None else minimum.steps,
        status=tuple(
            Status.DIVERGED if not sound else Status.CONVERGED if done else Status.STEP_LIMIT
            for sound, done in zip(finite.tolist(), converged.tolist(), strict=True)
        ),
        method=(method,) * len(problem),
        history=minimum.history if minimum and minimum.history.numel() else None,
    )


@dataclass(frozen=True, kw_only=True)
class Custom(Solver):
    """A user's function of `(y, operator, prior)` that gives images.

    If it has a `lam`, it is called once for each λ, with a plain number. If it has a `shape`, it
    gets that of one image. Options of `solve` go to its arguments of the same name.
    """

    function: Callable[..., Any]
    name: str
    arguments: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, function: Callable[..., Any], name: str, **options: Any) -> Self:
        """The default of the function's `lam` is the centre of its sweep."""
        try:
            parameters = signature(function).parameters
            shape = {"shape": ()} if "shape" in parameters else {}
            signature(function).bind("y", "operator", "prior", **shape, **options)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"the solver {name} must be a function of (y, operator, prior), with a default or "
                f"an option for any other argument: {error}"
            ) from error
        lam = parameters["lam"].default if "lam" in parameters else None
        if "lam" in parameters and not (isinstance(lam, int | float) and lam > 0):
            raise InputError(f"the solver {name} needs a positive default for lam")
        return cls(function=function, name=name, lam=lam, arguments=tuple(options.items()))

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        return 1  # It may learn from its images together, so it gets all of them.

    def run(self, problem: Problem, prior: Prior) -> Solution:
        x, arguments = problem.lam.new_empty(len(problem), *problem.shape), dict(self.arguments)
        if "shape" in signature(self.function).parameters:
            arguments["shape"] = problem.shape
        told: dict[int, Status] = {}
        for lam in problem.lam.unique():
            rows = numbers_of(problem.lam == lam)
            part, tuned = problem.take(rows), {} if self.lam is None else {"lam": lam.item()}
            with torch.enable_grad():
                answer = self.function(part.y, part.operator, prior, **arguments, **tuned)
            images = answer.x if isinstance(answer, Solution) else answer
            x[rows] = checked_images(f"the solver {self.name}", images, x[rows])
            if isinstance(answer, Solution):
                told.update(zip(rows.tolist(), answer.status, strict=False))
        solution = conclude(problem, x, self.name)
        status = (
            found if found == Status.DIVERGED else told.get(row, Status.UNKNOWN)
            for row, found in enumerate(solution.status)
        )
        return replace(solution, status=tuple(status))
