"""How badly an image explains the measurements: (x, problem) → a value for each row."""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import avg_pool2d

from ganprior.operators import Mask, Sigmoid
from ganprior.problem import Problem
from ganprior.runtime.rows import energy, flat

DataTerm = Callable[[Tensor, Problem], Tensor]


def squared_error(x: Tensor, problem: Problem) -> Tensor:
    """‖r‖²."""
    return energy(problem.residual(x))


def absolute_error(x: Tensor, problem: Problem) -> Tensor:
    """‖r‖₁."""
    return problem.residual(x).abs().sum(1)


def weighted_absolute_error(x: Tensor, problem: Problem) -> Tensor:
    """‖W·r‖₁. Under a mask, W is the share of missing pixels in a 7 × 7 window; otherwise 1."""
    if not isinstance(problem.operator, Mask):
        return absolute_error(x, problem)
    missing = (~problem.operator.known).float()
    weights = avg_pool2d(missing, 7, stride=1, padding=3, count_include_pad=False)
    return (flat(weights.expand_as(x)) * problem.residual(x).abs()).sum(1)


def matched_loss(x: Tensor, problem: Problem) -> Tensor:
    """2ψ, for projected gradient descent: the operator's own convex loss if it has one, or ‖r‖²."""
    if isinstance(problem.operator, Sigmoid):
        return problem.operator.matched_loss(x, problem.y)
    return squared_error(x, problem)
