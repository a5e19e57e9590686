"""Taming an operator that is far more sensitive to brightness than to anything else.

A matrix of zeros and ones is thousands of times more so, which stalls iterative methods and is more
than float32 can bear. A Householder reflection H gathers all that T measures of brightness in the
first measurement. H is orthogonal, so ‖y − Tx‖ stays as it is. That one measurement is then scaled
down, and its weight in the problem makes up for it exactly.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ganprior.operators import Operator, Parametric
from ganprior.posterior.brightness import brightness_gain
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row, where_rows
from ganprior.runtime.seeds import stream

# Times the most `brightness_gain` that a Gaussian matrix has. At 13, levelling earned validation
# digits 5 dB, and it cost no operator anything.
LEVELLED_ABOVE = 4


@dataclass(frozen=True, eq=False)
class Levelled(Operator):
    """Another operator, reflected, and with its first measurement replaced.

    Each tensor is in float64, (1, N) or (B, N).

    Args:
        response: T(1), to a white image.
        normal: The unit normal of the reflection, or zero for none.
        substitute: What a unit of the first measurement becomes.
    """

    inner: Operator
    response: Tensor
    normal: Tensor
    substitute: Tensor

    by_row = "inner", "response", "normal", "substitute"

    @property
    def is_shared(self) -> bool:
        return self.inner.is_shared

    def __call__(self, x: Tensor) -> Tensor:
        # Apart, since what is left of T(x) is small beside what cancels.
        brightness = x.flatten(1).mean(1)
        detail = self.inner.smooth(x - by_row(brightness, x))
        return self.level(detail + brightness[:, None] * self.response)

    def level(self, y: Tensor) -> Tensor:
        y = y - 2 * self.normal * (y * self.normal).sum(1, keepdim=True)
        return (torch.cat([0 * y[:, :1], y[:, 1:]], 1) + y[:, :1] * self.substitute).float()


def level_brightness(problem: Problem, scattered: bool = False) -> Problem:
    """The same objective, Σ weights·r², in a form that is well conditioned.

    Args:
        scattered: Whether the brightness is instead spread over all measurements, as a Gaussian
            matrix would spread it. Message passing needs that. It changes the objective.
    """
    operator, y = problem.operator, problem.y
    if y.ndim != 2 or y.is_complex() or isinstance(operator, Parametric):
        return problem
    white = y.new_ones(operator.images or 1, *problem.shape)
    dominance = brightness_gain(problem.forward, white)[:, None].double()
    usual = max(1, y.shape[1] / white[0].numel())
    dominant = ((dominance > LEVELLED_ABOVE * usual) & dominance.isfinite())[:, 0]
    if not (dominant.any() and problem.is_linear()):
        return problem
    response = problem.forward(white).double()
    length = response.norm(dim=1, keepdim=True)
    first = torch.eye(1, y.shape[1], device=y.device, dtype=torch.float64)
    normal = normalize(response / length + first.copysign(response[:, :1]))
    substitute = first * dominance.rsqrt()
    if scattered:
        draws = torch.randn(y.shape[1], generator=stream("scatter")).to(y.device)
        substitute = draws * (response != 0) * (dominance * white[0].numel()).rsqrt()
    normal = where_rows(dominant, normal, 0 * first)
    levelled = Levelled(operator, response, normal, where_rows(dominant, substitute, first))
    weights = torch.where(dominant[:, None] & first.bool(), dominance, 1).float().expand_as(y)
    return replace(problem, y=levelled.level(y), operator=levelled, weights=weights)


def with_measured_brightness(problem: Problem, x: Tensor, levelled: Levelled) -> Tensor:
    """x, brightened until it agrees with y along T's response to white. Black and white stay."""
    response = levelled.response * levelled.normal.any(1, keepdim=True)
    for _ in range(3):  # Newton's steps, since clipping undoes a part of each.
        free = 4 * x * (1 - x)
        lacking = (problem.residual(x) * response).sum(1)
        shift = lacking / (problem.forward(free) * response).sum(1)
        x = (x + by_row(shift.nan_to_num().clamp(-0.1, 0.1).float(), x) * free).clamp(0, 1)
    return x
