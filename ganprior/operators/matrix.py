"""Measurements through a matrix, with or without a nonlinearity after it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.special import entr

from ganprior.errors import InputError, require_positive
from ganprior.operators.implicit import Products, as_csr
from ganprior.operators.operator import Operator
from ganprior.runtime.kernels import AffineMap, rows_times
from ganprior.runtime.rows import as_tensor
from ganprior.runtime.seeds import stream

# Forming AAᵀ for more rows would take longer than one image's products with it save.
MOST_GRAM_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Matrix(Operator):
    """y = Ax.

    Args:
        matrix: A, real, (m, C·H·W). It may be sparse, or SciPy's `LinearOperator`, and stays so.
    """

    matrix: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "matrix", _checked(self.matrix))

    @classmethod
    def gaussian(cls, m: int, n: int, seed: int = 0) -> Self:
        """Independent N(0, 1/m) entries."""
        require_positive(m=m)
        return cls(torch.randn(m, n, generator=stream("matrix", seed)).div_(m**0.5))

    def __call__(self, x: Tensor) -> Tensor:
        columns = self.matrix.shape[1]
        if x.shape[1:].numel() != columns:
            raise InputError(
                f"A has {columns} columns, but an image of shape {tuple(x.shape[1:])} "
                f"has {x.shape[1:].numel()} values"
            )
        if self._products:
            return self._products(x.flatten(1))
        return rows_times(x.flatten(1), self.matrix.T.to(x.dtype))

    def adjoint(self, y: Tensor, image_shape: Sequence[int]) -> Tensor:
        x = self._products.adjoint(y) if self._products else rows_times(y, self.matrix)
        return x.view(-1, *image_shape)

    def prepared(self, dtype: torch.dtype = torch.float32) -> Operator:
        if self._products or type(self) is not Matrix:  # A user's subclass may measure otherwise.
            return self
        return _LaidOut(AffineMap(self.matrix.to(dtype)))

    @cached_property
    def _products(self) -> Products | None:
        """Unless A is dense."""
        if not torch.is_tensor(self.matrix):
            return Products.of_numpy(self.matrix.matvec, self.matrix.rmatvec)
        is_dense = self.matrix.layout == torch.strided
        return None if is_dense else Products.of_sparse(self.matrix, self.matrix.device)


def _checked(matrix: Any) -> Any:
    """A in float32, dense or in compressed rows, or else the `LinearOperator` itself."""
    is_implicit, is_sparse = hasattr(matrix, "rmatvec"), hasattr(matrix, "tocsr")
    if not (is_implicit or is_sparse):
        matrix = as_tensor(matrix).detach()
        is_sparse = matrix.layout != torch.strided
    if len(matrix.shape) != 2 or "complex" in str(matrix.dtype):
        raise InputError(
            f"A must be a real (m, C·H·W) matrix, not {matrix.dtype} {tuple(matrix.shape)}"
        )
    if is_implicit:
        return matrix
    matrix = as_csr(matrix) if is_sparse else matrix.float()
    if not (matrix.values() if is_sparse else matrix).sum().isfinite():
        raise InputError("A holds NaN or infinite values")
    return matrix


@dataclass(frozen=True, eq=False)
class _LaidOut(Operator):
    product: AffineMap

    def __call__(self, x: Tensor) -> Tensor:
        return self.product(x.flatten(1).to(self.product.weight.dtype)).float()

    def adjoint(self, y: Tensor, image_shape: Sequence[int]) -> Tensor:
        flat = self.product.transposed(y.to(self.product.weight.dtype))
        return flat.float().view(-1, *image_shape)

    @cached_property
    def times_own_adjoint(self) -> AffineMap | None:
        matrix = self.product.weight.float()
        is_worth_it = len(matrix) <= min(MOST_GRAM_ROWS, matrix.shape[1])
        return AffineMap(rows_times(matrix, matrix.T)) if is_worth_it else None


@dataclass(frozen=True, eq=False)
class _AfterMatrix(Operator):
    """A nonlinearity that only calls the matrices in its fields."""

    def prepared(self, dtype: torch.dtype = torch.float32) -> Operator:
        held = vars(self).items()
        inner: Any = {name: each.prepared(dtype) for name, each in held if isinstance(each, Matrix)}
        return replace(self, **inner) if type(self).__module__ == __name__ else self


@dataclass(frozen=True, eq=False)
class Sinusoid(_AfterMatrix):
    """y = Ax + sin(Ax)."""

    linear: Matrix

    def __call__(self, x: Tensor) -> Tensor:
        measured = self.linear(x)
        return measured + measured.sin()


@dataclass(frozen=True, eq=False)
class Sigmoid(_AfterMatrix):
    """y = sigmoid(Ax)."""

    linear: Matrix

    def __call__(self, x: Tensor) -> Tensor:
        return self.linear(x).sigmoid()

    def matched_loss(self, x: Tensor, y: Tensor) -> Tensor:
        """½ Σ softplus(Ax) − y·Ax, less its minimum: convex in x, and near ‖r‖² for small Ax."""
        measured, y = self.linear(x), y.clamp(0, 1)
        return (softplus(measured) - y * measured - entr(y) - entr(1 - y)).sum(1) / 2


@dataclass(frozen=True, eq=False)
class Magnitude(_AfterMatrix):
    """y = |Ax|, for A = `real` + i·`imaginary`."""

    real: Matrix
    imaginary: Matrix | None = None

    many_minima = True

    def __call__(self, x: Tensor) -> Tensor:
        real = self.real(x)
        return (real if self.imaginary is None else torch.complex(real, self.imaginary(x))).abs()


@dataclass(frozen=True, eq=False)
class Modulo(_AfterMatrix):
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
