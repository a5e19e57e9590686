"""Taming an operator that is far more sensitive to brightness than to anything else."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ganprior.operators import Operator, Parametric
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row
from ganprior.runtime.seeds import stream
from ganprior.solution import Solution

DOMINANT = 30


@dataclass(frozen=True, eq=False)
class Levelled(Operator):
    """Another operator, with what it measures along one `direction` moved to a weaker `substitute`.

    Both are (N,), and the direction has unit length.
    """

    inner: Operator
    direction: Tensor
    substitute: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return self.level(self.inner(x))

    def level(self, y: Tensor) -> Tensor:
        y = y.double()  # What is left is small beside what cancels.
        along = (y * self.direction).sum(1, keepdim=True)
        return (y + along * (self.substitute - self.direction)).float()


def with_level_brightness(problem: Problem, solver: Callable[[Problem], Solution]) -> Solution:
    """Solve as if T were no more sensitive to brightness than to anything else.

    A matrix of zeros and ones is thousands of times more so, which float32 cannot bear.
    """
    operator, shape, device = problem.operator, problem.prior.image_shape, problem.prior.device
    plain = problem.y.ndim == 2 and not problem.y.is_complex() and operator.images is None
    if not plain or isinstance(operator, Parametric) or not problem.is_linear():
        return solver(problem)
    white = torch.randn(1, *shape, generator=stream("level")).to(device)
    typical = problem.forward(white - white.mean()).square().mean()
    response = problem.forward(torch.ones_like(white))[0].double()
    dominance = (response.square().sum() / white.numel() / typical).item()
    if not DOMINANT < dominance < torch.inf:
        return solver(problem)
    # As a Gaussian matrix would respond to brightness.
    scatter = torch.randn(len(response), generator=stream("scatter")).to(device) * typical.sqrt()
    levelled = Levelled(operator, response / response.norm(), scatter / response.norm())
    solution = solver(replace(problem, y=levelled.level(problem.y), operator=levelled))
    x = _with_measured_brightness(problem, solution.x, response)
    return replace(solution, x=x, residual=problem.residual(x).norm(dim=1))


def _with_measured_brightness(problem: Problem, x: Tensor, response: Tensor) -> Tensor:
    """y gives the brightness far more exactly than the solver was told. Black and white stay."""
    for _ in range(3):
        free = 4 * x * (1 - x)
        lacking = problem.residual(x).double() @ response
        shift = lacking / (problem.forward(free).double() @ response)
        x = (x + by_row(shift.nan_to_num().clamp(-0.1, 0.1).float(), x) * free).clamp(0, 1)
    return x
