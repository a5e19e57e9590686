"""A matrix followed by a nonlinearity."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.special import entr

from ganprior.errors import InputError
from ganprior.operators.matrix import Matrix
from ganprior.operators.operator import Operator
from ganprior.runtime.rows import as_tensor


@dataclass(frozen=True, eq=False)
class Sinusoid(Operator):
    """y = Ax + sin(Ax)."""

    linear: Matrix

    def __call__(self, x: Tensor) -> Tensor:
        measured = self.linear(x)
        return measured + measured.sin()


@dataclass(frozen=True, eq=False)
class Sigmoid(Operator):
    """y = sigmoid(Ax)."""

    linear: Matrix

    def __call__(self, x: Tensor) -> Tensor:
        return self.linear(x).sigmoid()

    def matched_loss(self, x: Tensor, y: Tensor) -> Tensor:
        """½ Σ softplus(Ax) − y·Ax, less its minimum: convex in x, and near ‖r‖² for small Ax."""
        measured, y = self.linear(x), y.clamp(0, 1)
        return (softplus(measured) - y * measured - entr(y) - entr(1 - y)).sum(1) / 2


@dataclass(frozen=True, eq=False)
class Magnitude(Operator):
    """y = |Ax|, for A = `real` + i·`imaginary`."""

    real: Matrix
    imaginary: Matrix | None = None

    many_minima = True

    def __call__(self, x: Tensor) -> Tensor:
        real = self.real(x)
        return (real if self.imaginary is None else torch.complex(real, self.imaginary(x))).abs()


@dataclass(frozen=True, eq=False)
class Modulo(Operator):
    """y = Ax mod R. The `period` R is a number, or (B,)."""

    linear: Matrix
    period: Tensor

    many_minima = True
    by_row = ("period",)

    def __post_init__(self) -> None:
        period = as_tensor(self.period).float().reshape(-1, 1)
        if not (period.isfinite() & (period > 0)).all():
            raise InputError("the period must be positive")
        object.__setattr__(self, "period", period)

    def __call__(self, x: Tensor) -> Tensor:
        return self.linear(x).remainder(self.period)

    def difference(self, a: Tensor, b: Tensor) -> Tensor:
        """The shorter way round: just below R is near to just above 0."""
        return (a - b + self.period / 2).remainder(self.period) - self.period / 2
