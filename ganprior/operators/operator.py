"""What solvers need from a forward model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    """T: images, (B, C, H, W) → measurements, (B, ...). A frozen dataclass.

    A subclass needs only `__call__`. If it holds one tensor for each image, it also overrides
    `images` and `take`.
    """

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor: ...

    @property
    def images(self) -> int | None:
        """How many images this operator is for, or None if it is the same for all."""
        return None

    def take(self, rows: Tensor) -> Self:
        """The operator for the images numbered `rows`, which may repeat."""
        return self

    def to(self, device: torch.device) -> Self:
        held = {field.name: getattr(self, field.name) for field in fields(self)}
        moved = {
            # Autograd cannot use a tensor made in inference mode, but it can use a copy.
            name: value.to(device, copy=value.is_inference())
            for name, value in held.items()
            if torch.is_tensor(value)
        }
        return replace(self, **moved) if moved else self

    def adjoint(self, y: Tensor, image_shape: Sequence[int]) -> Tensor:
        """Tᵀy, for a linear T."""
        with torch.enable_grad():
            x = torch.zeros(len(y), *image_shape, device=y.device, requires_grad=True)
            return torch.autograd.grad(self(x), x, y)[0]

    def observed(self, y: Tensor) -> Tensor:
        """Which entries of y are measurements: booleans that broadcast to y."""
        return torch.ones((), dtype=torch.bool, device=y.device)

    def keep_known(self, x: Tensor, y: Tensor) -> Tensor:
        """x, with the pixels that y gives directly put back."""
        return x
