"""Tensors whose leading axis is the rows."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ganprior.errors import InputError

TINY, EPSILON = torch.finfo(torch.float32).tiny, torch.finfo(torch.float32).eps


def where_rows(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """The rows of `chosen` where the condition, (R,), holds, and otherwise those of `other`."""
    return torch.where(by_row(condition, chosen), chosen, other)


def by_row(scalars: Tensor, like: Tensor) -> Tensor:
    """(R,), shaped to broadcast over `like`, (R, ...)."""
    return scalars.view(-1, *[1] * (like.ndim - 1))


def in_groups[T](groups: Iterable[tuple[Callable[[Tensor], T], Tensor]]) -> T:
    """Call each function on its row numbers, and join the results in the rows' order.

    A result is a tensor, or a named tuple or dataclass whose fields are by row or None.
    """
    numbers, parts = zip(*((rows, work(rows)) for work, rows in groups if len(rows)), strict=True)
    order = torch.cat(numbers).argsort()

    def joined(*pieces: Any) -> Any:
        if isinstance(pieces[0], tuple):
            entries = sum(pieces, ())
            return tuple(entries[row] for row in order.tolist())
        return None if pieces[0] is None else torch.cat(pieces)[order]

    if torch.is_tensor(parts[0]):
        return joined(*parts)
    fields = (part if isinstance(part, tuple) else vars(part).values() for part in parts)
    return type(parts[0])(*map(joined, *fields, strict=True))


def tensors_of(holder: object, rows: Tensor) -> dict[str, Any]:
    """These rows of each field that is a tensor."""
    return {name: each[rows] for name, each in vars(holder).items() if isinstance(each, Tensor)}


def numbers_of(chosen: Tensor) -> Tensor:
    """The numbers of the rows that are True."""
    return chosen.nonzero()[:, 0]


def flat(measurements: Tensor) -> Tensor:
    """(B, ...), real or complex → (B, N), real."""
    if measurements.is_complex():
        measurements = torch.view_as_real(measurements.resolve_conj())
    return measurements.reshape(len(measurements), -1).float()


def unflat(rows: Tensor, like: Tensor) -> Tensor:
    """The inverse of `flat`: (R, N), real → R rows that are shaped, and complex, as `like`'s."""
    if like.is_complex():
        rows = torch.view_as_complex(rows.reshape(len(rows), -1, 2).contiguous())
    return rows.reshape(-1, *like.shape[1:])


def energy(rows: Tensor) -> Tensor:
    """The sum of squares of each row, (R,)."""
    return rows.flatten(1).square().sum(1)


def mean_square(rows: Tensor) -> Tensor:
    """Of each flat row, (R, 1)."""
    return rows.square().mean(1, keepdim=True)


def mostly_equal(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The median of each flat row's values other than 0, and whether most of them equal it."""
    median = rows.where(rows != 0, torch.nan).nanmedian(1).values
    equal = (rows / median[:, None] - 1).abs() < 1e-3
    return median, 2 * equal.sum(1) > rows.count_nonzero(1)


def differentiate(function: Callable[[Tensor], Tensor], point: Tensor) -> tuple[Tensor, Tensor]:
    """A function's value for each row, and its gradient there.

    Where the gradient is not finite no search can move, so the value is NaN too.
    """
    with torch.enable_grad():
        point = point.detach().requires_grad_()
        value = function(point)
        (gradient,) = torch.autograd.grad(value.sum(), point)
    return value.detach().where(gradient.flatten(1).sum(1).isfinite(), torch.nan), gradient


def pull_back(output: Tensor, point: Tensor, vector: Tensor, create_graph: bool = False) -> Tensor:
    """Jᵀ·vector. Given the vector itself, autograd would import SymPy, which takes 0.4 s."""
    with torch.enable_grad():
        product = (output * (vector if create_graph else vector.detach())).sum()
    return torch.autograd.grad(product, point, retain_graph=True, create_graph=create_graph)[0]


def as_tensor(values: object) -> Tensor:
    """Like `torch.as_tensor`, but also for a NumPy array that is flipped, read-only or foreign."""
    if isinstance(values, np.ndarray):
        values = np.require(values, values.dtype.newbyteorder("="), ["C", "W"])
    return torch.as_tensor(values)


def without_numpy_scalars(options: dict[str, Any]) -> dict[str, Any]:
    """With Python's own numbers in their place, as a loop over `np.arange` needs."""
    return {name: v.item() if isinstance(v, np.generic) else v for name, v in options.items()}


def checked_images(giver: str, images: Any, like: Tensor) -> Tensor:
    """What a user's function gave, as a tensor like this one."""
    if getattr(images, "shape", None) != like.shape:
        found = tuple(images.shape) if hasattr(images, "shape") else type(images).__name__
        raise InputError(f"{giver} must give images, {tuple(like.shape)}, not {found}")
    return as_tensor(images).detach().to(like)
