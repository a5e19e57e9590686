"""Another operator, with each of its measurements scaled or left out."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ganprior.operators.operator import Operator


@dataclass(frozen=True, eq=False)
class Weighted(Operator):
    """y = weights · T(x). A weight of 0 leaves a measurement out.

    Args:
        weights: Real, with a leading row axis. They broadcast to y.
    """

    inner: Operator
    weights: Tensor

    by_row = "inner", "weights"

    def __post_init__(self) -> None:
        if isinstance(self.inner, Weighted):
            object.__setattr__(self, "weights", self.weights * self.inner.weights)
            object.__setattr__(self, "inner", self.inner.inner)

    @property
    def is_shared(self) -> bool:
        return self.weights.numel() == 1 and self.inner.is_shared

    @property
    def many_minima(self) -> bool:  # type: ignore[override]
        return self.inner.many_minima

    def __call__(self, x: Tensor) -> Tensor:
        return self.weights * self.inner.smooth(x)

    def difference(self, a: Tensor, b: Tensor) -> Tensor:
        if type(self.inner).difference is Operator.difference:
            return a - b
        weights = self.weights.flatten(1) if a.ndim == 2 else self.weights
        divisor = 1.0 * weights + (weights == 0)
        return weights * self.inner.difference(a / divisor, b / divisor)

    def prepared(self, dtype: torch.dtype = torch.float32) -> Operator:
        return replace(self, inner=self.inner.prepared(dtype))

    def image_shapes(self, measured: tuple[int, ...]) -> list[tuple[int, ...]]:
        return self.inner.image_shapes(measured)

    def observed(self, y: Tensor) -> Tensor:
        return self.inner.observed(y) & (self.weights != 0)
