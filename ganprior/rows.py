"""Tensors whose leading axis is the rows."""

import numpy as np
import torch
from torch import Tensor


def where_rows(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return torch.where(by_row(condition, chosen), chosen, other)


def by_row(scalars: Tensor, like: Tensor) -> Tensor:
    """(R,), shaped to broadcast over `like`, (R, ...)."""
    return scalars.view(-1, *[1] * (like.ndim - 1))


def flat(measurements: Tensor) -> Tensor:
    """(B, ...), real or complex → (B, N), real."""
    if measurements.is_complex():
        measurements = torch.view_as_real(measurements.resolve_conj())
    return measurements.reshape(len(measurements), -1).float()


def energy(rows: Tensor) -> Tensor:
    """The sum of squares of each row, (R,)."""
    return rows.flatten(1).square().sum(1)


def pull_back(output: Tensor, point: Tensor, vector: Tensor, create_graph: bool = False) -> Tensor:
    """Jᵀ·vector. Given the vector itself, autograd would import SymPy, which takes 0.4 s."""
    with torch.enable_grad():
        product = (output * vector).sum()
    return torch.autograd.grad(product, point, retain_graph=True, create_graph=create_graph)[0]


def as_tensor(values: object) -> Tensor:
    """Like `torch.as_tensor`, but also for a NumPy array that is flipped, read-only or foreign."""
    if isinstance(values, np.ndarray):
        values = np.require(values, values.dtype.newbyteorder("="), ["C", "W"])
    return torch.as_tensor(values)
