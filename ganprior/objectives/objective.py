"""What the objectives share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor

from ganprior.errors import InputError
from ganprior.problem import Problem


@dataclass(frozen=True, eq=False)
class Objective:
    """Something to minimise for each row of a problem."""

    problem: Problem

    def take(self, rows: Tensor) -> Self:
        return replace(self, problem=self.problem.take(rows))

    def scale(self, value: Tensor) -> Tensor:
        """What a change in the value is compared with, to judge convergence."""
        return value.abs()


class Differentiable(Protocol):
    def value_and_gradient(self, point: Tensor) -> tuple[Tensor, Tensor]: ...


def for_each_row(name: str, function: Callable[[Tensor], Tensor], argument: Tensor) -> Tensor:
    """Call a user's function. One value for all rows would broadcast, and couple them."""
    values = function(argument) if callable(function) else None
    if not torch.is_tensor(values) or values.shape != argument.shape[:1]:
        raise InputError(f"{name} must be a function that gives one value for each row, (B,)")
    return values


def differentiate(function: Callable[[Tensor], Tensor], point: Tensor) -> tuple[Tensor, Tensor]:
    """A function's value for each row, and its gradient there.

    Where the gradient is not finite no search can move, so the value is NaN too.
    """
    with torch.enable_grad():
        point = point.detach().requires_grad_()
        value = function(point)
        (gradient,) = torch.autograd.grad(value.sum(), point)
    return value.detach().where(gradient.flatten(1).sum(1).isfinite(), torch.nan), gradient
