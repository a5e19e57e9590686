"""Linear maps that are known only by their products, and so are never made dense."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ganprior.errors import InputError
from ganprior.operators.operator import Operator
from ganprior.runtime.rows import as_tensor


class Products(NamedTuple):
    """x ↦ Ax and y ↦ Aᴴy, on rows. Called, it is the first, and autograd knows the second."""

    forward: Callable[[Tensor], Tensor]
    adjoint: Callable[[Tensor], Tensor]

    def __call__(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self)

    @classmethod
    def of_sparse(cls, matrix: Any, device: torch.device) -> Products:
        """Aᵀ is stored too, since only a matrix in compressed rows multiplies quickly."""
        both = matrix, matrix.mT if torch.is_tensor(matrix) else matrix.T
        return cls(*(partial(_times, as_csr(each).to(device)) for each in both))

    @classmethod
    def of_numpy(cls, forward: Callable[..., Any], adjoint: Callable[..., Any]) -> Products:
        return cls(partial(_each_row, forward), partial(_each_row, adjoint))


@dataclass(frozen=True, eq=False)
class Linear(Operator):
    """y = forward(x), for a linear map in NumPy.

    Args:
        forward: One image, (C, H, W) → its measurements, real or complex, of any shape.
        backward: Its adjoint, from such measurements to C·H·W values.
    """

    forward: Callable[[np.ndarray], np.ndarray]
    backward: Callable[[np.ndarray], np.ndarray]

    def __call__(self, x: Tensor) -> Tensor:
        return Products.of_numpy(self.forward, self.backward)(x)


def as_csr(matrix: Any) -> Tensor:
    """A sparse matrix of PyTorch's or SciPy's, in float32 and compressed rows."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls this layout a beta.
        if torch.is_tensor(matrix):
            if matrix.layout in (torch.sparse_bsr, torch.sparse_bsc):
                matrix = matrix.to_sparse_coo()
            return matrix.detach().float().to_sparse_csr()
        rows = matrix.tocsr().astype(np.float32)
        rows.sum_duplicates()
        starts, columns, values = map(as_tensor, (rows.indptr, rows.indices, rows.data))
        return torch.sparse_csr_tensor(starts, columns, values, rows.shape)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor, products: Products) -> Tensor:
        return products.forward(x)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, Products], output: Tensor) -> None:
        x, context.products = inputs
        context.shape, context.is_complex = x.shape, x.is_complex()

    @staticmethod
    def backward(context: Any, y: Tensor) -> tuple[Tensor, None]:
        forward, adjoint = context.products
        x = Products(adjoint, lambda v: forward(v.reshape(context.shape)))(y)
        if x.numel() != context.shape.numel():
            raise InputError(
                f"the adjoint must give an image, {tuple(context.shape[1:])}, "
                f"not {tuple(x.shape[1:])}"
            )
        return (x if context.is_complex else x.real).reshape(context.shape), None

    @staticmethod
    def jvp(context: Any, tangent: Tensor, _: None) -> Tensor:
        return context.products(tangent)


def _times(matrix: Tensor, rows: Tensor) -> Tensor:
    return torch.stack([matrix.mv(row.float().contiguous()) for row in rows])


def _each_row(function: Callable[..., Any], rows: Tensor) -> Tensor:
    """The function gets its own copy, in double precision as NumPy code expects."""
    copies = rows.numpy(force=True).astype(complex if rows.is_complex() else float)
    # Copied at once, since a function may write each result into one buffer.
    results = as_tensor(np.stack([np.array(function(row)) for row in copies]))
    return results.to(rows.device, torch.complex64 if results.is_complex() else torch.float32)
