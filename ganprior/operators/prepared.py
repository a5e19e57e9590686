"""An operator as a search runs it: called many times, and differentiated at most once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ganprior.operators.matrix import Matrix
from ganprior.operators.nonlinear import Magnitude, Modulo, Sigmoid, Sinusoid
from ganprior.operators.operator import Operator
from ganprior.row_groups import AffineMap


def prepared(operator: Operator, dtype: torch.dtype = torch.float32) -> Operator:
    """With its matrices laid out, and multiplying in `dtype`. A user's class is left as it is."""
    if type(operator) is Matrix:
        return _LaidOut(AffineMap(operator.matrix.to(dtype)))
    if type(operator) in (Magnitude, Modulo, Sigmoid, Sinusoid):
        held = vars(operator).items()
        inner: Any = {name: prepared(op, dtype) for name, op in held if isinstance(op, Operator)}
        return replace(operator, **inner)
    return operator


@dataclass(frozen=True, eq=False)
class _LaidOut(Operator):
    product: AffineMap

    def __call__(self, x: Tensor) -> Tensor:
        return self.product(x.flatten(1).to(self.product.weight.dtype)).float()

    def adjoint(self, y: Tensor, image_shape: Sequence[int]) -> Tensor:
        flat = self.product.transposed(y.to(self.product.weight.dtype))
        return flat.float().view(-1, *image_shape)
