"""What a named solver is."""

from dataclasses import dataclass, replace
from typing import Any

from ganprior.errors import InputError, look_up
from ganprior.problem import Problem
from ganprior.solvers.requirements import Requirement
from ganprior.solvers.solver import Solver


@dataclass(frozen=True)
class Preset:
    """A paper, as a configuration of an algorithm.

    Attributes:
        fast: The solver under the default search.
        paper: The same under the authors' schedule, where that differs.
        lam: The default λ, or None if it has none.
        needs: What it requires of a problem.
        options: The solver's fields that `solve` may set.
        thorough: The solver under that search, where `fast` does not already follow it.
        batches: How many it is given at once, to share a costly set-up.
    """

    fast: Solver
    paper: Solver | None = None
    lam: float | None = None
    needs: tuple[Requirement, ...] = ()
    options: tuple[str, ...] = ()
    thorough: Solver | None = None
    batches: int = 1

    def require(self, problem: Problem) -> None:
        for requirement in self.needs:
            requirement(problem)

    def solver(self, search: str, **options: Any) -> Solver:
        solvers = {"fast": self.fast, "thorough": self.thorough, "paper": self.paper}
        solver: Any = look_up("search", search, solvers) or self.fast
        for name in options:
            if name not in self.options:
                takes = ", ".join(self.options) or "none"
                raise InputError(f"this solver has no option {name!r}; it takes {takes}")
        return replace(solver, **options) if options else solver
