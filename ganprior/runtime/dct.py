"""The orthonormal two-dimensional DCT-II over the last two axes."""

import math
from functools import cache

import torch
from torch import Tensor


def dct(x: Tensor) -> Tensor:
    rows, columns = (_basis(size, x.dtype, x.device) for size in x.shape[-2:])
    return rows @ x @ columns.T


def inverse_dct(c: Tensor) -> Tensor:
    rows, columns = (_basis(size, c.dtype, c.device) for size in c.shape[-2:])
    return rows.T @ c @ columns


@cache
def _basis(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    index = torch.arange(size, dtype=torch.float64)
    basis = torch.cos(math.pi / size * index[:, None] * (index + 0.5))
    return (basis / basis.norm(dim=1, keepdim=True)).to(device, dtype)
