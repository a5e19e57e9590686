"""What every solver is, and how its answer becomes a solution."""

from typing import Protocol

import torch
from torch import Tensor

from ganprior.problem import Problem
from ganprior.search.minimise import Minimum
from ganprior.solution import Solution, Status


class Solver(Protocol):
    """An immutable value, called as `solver(problem)`."""

    def __call__(self, problem: Problem) -> Solution: ...


def conclude(problem: Problem, x: Tensor, z: Tensor | None, minimum: Minimum) -> Solution:
    x = x.nan_to_num().clamp(0, 1)
    status = tuple(
        Status.DIVERGED if not finite else Status.CONVERGED if converged else Status.STEP_LIMIT
        for finite, converged in zip(
            minimum.value.isfinite().tolist(), minimum.converged.tolist(), strict=True
        )
    )
    return Solution(
        x=problem.operator.keep_known(x, problem.y),
        z=z,
        residual=problem.residual(x).norm(dim=1),
        steps=minimum.steps,
        status=status,
    )


def conclude_at(problem: Problem, x: Tensor) -> Solution:
    """For an answer that no search of ours found."""
    value = x.flatten(1).sum(1)
    steps = torch.zeros_like(value, dtype=torch.long)
    return conclude(problem, x, None, Minimum(x, value, steps, value.isfinite()))
