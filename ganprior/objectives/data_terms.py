"""How badly an image explains the measurements: (x, problem) → a value for each row."""

from collections.abc import Callable

import torch
from torch import Tensor

from ganprior.problem import Problem, flat

DataTerm = Callable[[Tensor, Problem], Tensor]

# No measurement is trusted beyond 60 dB. Without a floor, log‖r‖² has no minimum on clean data.
RESIDUAL_FLOOR = 1e-6


def squared_error(x: Tensor, problem: Problem) -> Tensor:
    """‖r‖²."""
    return problem.residual(x).square().sum(1)


def absolute_error(x: Tensor, problem: Problem) -> Tensor:
    """‖r‖₁."""
    return problem.residual(x).abs().sum(1)


def log_squared_error(x: Tensor, problem: Problem) -> Tensor:
    """log‖r‖²: Gaussian noise, with its unknown deviation eliminated."""
    floor = RESIDUAL_FLOOR * flat(problem.y).square().sum(1) + torch.finfo(x.dtype).tiny
    return (squared_error(x, problem) + floor).log()
