"""Whatever a caller gives as an operator, as an `Operator`."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from ganprior.errors import InputError
from ganprior.operators.function import Function
from ganprior.operators.operator import Operator
from ganprior.operators.physics import Physics, is_physics


def as_operator(operator: Callable[[Tensor], Tensor], device: torch.device) -> Operator:
    if not callable(operator):
        raise InputError("the operator must be callable; wrap a matrix in operators.Matrix")
    if is_physics(operator):
        return Physics.of(cast(nn.Module, operator), device)
    return (operator if isinstance(operator, Operator) else Function(operator)).to(device)
