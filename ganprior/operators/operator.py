"""What solvers need from a forward model, and a user's function as one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ganprior.errors import InputError
from ganprior.runtime.rows import as_tensor, flat, pull_back


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    """T: images, (B, C, H, W) → measurements, (B, ...). A frozen dataclass.

    A subclass needs only `__call__`. It names in `by_row` any fields that may hold a row for each
    image: tensors, or other operators.
    """

    by_row: ClassVar[tuple[str, ...]] = ()
    # Whether searches should try more starts than usual.
    many_minima: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor: ...

    def smooth(self, x: Tensor) -> Tensor:
        """T without any final rounding: what solvers differentiate."""
        return self(x)

    def difference(self, a: Tensor, b: Tensor) -> Tensor:
        """a − b, for two sets of measurements."""
        return a - b

    @property
    def images(self) -> int | None:
        """How many images this operator is for, or None if it is the same for all."""
        return next(filter(None, map(_images, self._fields_by_row().values())), None)

    @property
    def is_shared(self) -> bool:
        """Whether it could not differ between images. One image's own operator is not shared."""
        held = (getattr(self, name) for name in self.by_row)
        return self.images is None and all(
            each.is_shared if isinstance(each, Operator) else each is None for each in held
        )

    def take(self, rows: Tensor) -> Self:
        """The operator for the images numbered `rows`, which may repeat."""
        taken: dict[str, Any] = {
            name: value.take(rows) if isinstance(value, Operator) else value[rows]
            for name, value in self._fields_by_row().items()
        }
        return replace(self, **taken) if taken else self

    def _fields_by_row(self) -> dict[str, Tensor | Operator]:
        return {name: getattr(self, name) for name in self.by_row if _images(getattr(self, name))}

    def to(self, device: torch.device) -> Self:
        held = {field.name: getattr(self, field.name) for field in fields(self)}
        moved = {
            # Autograd cannot use a tensor made in inference mode, but it can use a copy.
            name: value.to(device, copy=value.is_inference())
            for name, value in held.items()
            if torch.is_tensor(value)
        }
        inner = {name: op.to(device) for name, op in held.items() if isinstance(op, Operator)}
        return replace(self, **moved, **inner) if moved or inner else self

    def prepared(self, dtype: torch.dtype = torch.float32) -> Operator:
        """As a search runs it: many times, in `dtype` if it can, with one derivative at most."""
        return self

    def calibrated(self, y: Tensor, image_shape: Sequence[int]) -> Operator:
        """With whatever can be read from y alone filled in, such as the phase of an MRI scan."""
        return self

    def other_forms(self) -> list[Operator]:
        """Other ways to call the same model, to be tried if this one fails its probe."""
        return []

    def image_shapes(self, measured: tuple[int, ...]) -> list[tuple[int, ...]]:
        """The shapes of image that may give measurements of this shape, (C, H, W) or ()."""
        return [measured, (3, *measured[1:])] if measured else []

    def adjoint(self, y: Tensor, image_shape: Sequence[int]) -> Tensor:
        """Tᵀy, for a linear T."""
        with torch.enable_grad():
            x = torch.zeros(len(y), *image_shape, device=y.device, requires_grad=True)
            return pull_back(flat(self.smooth(x)), x, flat(y))

    @property
    def times_own_adjoint(self) -> Callable[[Tensor], Tensor] | None:
        """u ↦ TTᵀu on flat rows, if a linear T has a quicker way than its two products."""
        return None

    def observed(self, y: Tensor) -> Tensor:
        """Which entries of y are measurements: booleans that broadcast to y."""
        return torch.ones((), dtype=torch.bool, device=y.device)

    def keep_known(self, x: Tensor, y: Tensor) -> Tensor:
        """x, with the pixels that y gives directly put back."""
        return x

    def aligned(self, x: Tensor, reference: Tensor) -> Tensor:
        """Of the images that T cannot tell from x, such as its shifts, the nearest to another."""
        return x


@dataclass(frozen=True, eq=False)
class Function(Operator):
    """y = function(x), or function(x, per_image).

    Args:
        function: Differentiable in x. It is called on any number of rows, and treats each alone.
        per_image: (B, ...), what differs between images. `function` gets the rows that match x.
    """

    function: Callable[..., Tensor]
    per_image: Tensor | None = None

    by_row = ("per_image",)

    def __post_init__(self) -> None:
        if self.per_image is not None:
            object.__setattr__(self, "per_image", as_tensor(self.per_image))

    def __call__(self, x: Tensor) -> Tensor:
        if self.per_image is None:
            return self.function(x)
        if self.images not in (None, len(x)):
            raise InputError(f"the operator is for {self.images} images, not {len(x)}")
        return self.function(x, self.per_image.expand(len(x), *self.per_image.shape[1:]))

    def to(self, device: torch.device) -> Self:
        """A module with tensors elsewhere is copied, so that the caller's stays where it is."""
        moved, module = super().to(device), self.function
        if not isinstance(module, nn.Module):
            return moved
        is_there = all(each.device == device for each in (*module.parameters(), *module.buffers()))
        return moved if is_there else replace(moved, function=deepcopy(module).to(device))

    def other_forms(self) -> list[Operator]:
        """For a function over float64 arrays."""
        return [replace(self, function=lambda x, *others: self.function(x.double(), *others))]


def as_rows(name: str, values: Tensor, axes: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Parameters with `axes` axes, for all images or for each, with a leading row axis."""
    values = as_tensor(values).to(dtype)
    if values.ndim not in (axes, axes + 1) or not values.isfinite().all():
        raise InputError(f"{name} must be finite, with {axes} or {axes + 1} axes")
    return values if values.ndim > axes else values[None]


def _images(field: Tensor | Operator | None) -> int | None:
    if isinstance(field, Operator):
        return field.images
    return None if field is None or len(field) == 1 else len(field)
