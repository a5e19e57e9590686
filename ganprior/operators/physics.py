"""A deepinv `Physics` as an operator. deepinv itself is never imported."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ganprior.errors import InputError
from ganprior.operators.implicit import Linear
from ganprior.operators.matrix import Matrix
from ganprior.operators.operator import Function, Operator
from ganprior.runtime.rows import flat

# deepinv's names for what may differ between images.
PER_IMAGE = "mask", "filter", "angle", "coil_maps", "Fh", "Fhc", "Fh2"


@dataclass(frozen=True, eq=False)
class Physics(Operator):
    """y = sensor(physics.A(x)), which is `physics(x)` without its noise.

    Args:
        per_image: The physics' masks and filters that have a row for each image, by name.
        form: Turns real images into what the physics takes.
        sensed: Whether the sensor is applied. One that has no gradient is taken for noise.
    """

    noiseless: nn.Module
    per_image: dict[str, Tensor]
    form: Callable[[Tensor], Tensor] = torch.positive
    sensed: bool = True

    @classmethod
    def of(cls, physics: nn.Module, device: torch.device) -> Self:
        # A copy, since a physics stores what it is called with.
        noiseless = _Noiseless(deepcopy(physics)).to(device)
        buffers = noiseless.named_buffers()
        batched = {n: b for n, b in buffers if n.endswith(PER_IMAGE) and b.ndim >= 4 and len(b) > 1}
        return cls(noiseless, batched)

    def __call__(self, x: Tensor) -> Tensor:
        if not self.per_image:
            return self.noiseless(self.form(x), self.sensed)
        return functional_call(self.noiseless, self.per_image, (self.form(x), self.sensed))

    def other_forms(self) -> list[Operator]:
        """deepinv takes a complex image as such, or as two channels."""
        forms = torch.positive, _complex, _with_imaginary_channel
        choices = product((True, False), forms)
        return [replace(self, sensed=sensed, form=form) for sensed, form in list(choices)[1:]]

    @property
    def images(self) -> int | None:
        return next(map(len, self.per_image.values()), None)

    def image_shapes(self, measured: tuple[int, ...]) -> list[tuple[int, ...]]:
        stated = getattr(self.noiseless.physics, "img_size", None)
        return [tuple(stated)] if stated and len(stated) == 3 else super().image_shapes(measured)

    def take(self, rows: Tensor) -> Self:
        return replace(self, per_image={name: b[rows] for name, b in self.per_image.items()})


def as_operator(operator: Any, device: torch.device) -> Operator:
    """Whatever a caller gives as an operator: an `Operator`, a physics, a function or a pair."""
    if isinstance(operator, tuple) and len(operator) == 2 and all(map(callable, operator)):
        return Linear(*operator)
    if hasattr(operator, "rmatvec"):  # SciPy's `LinearOperator` is callable, but not on images.
        return Matrix(operator)
    if not callable(operator):
        raise InputError("the operator must be callable; wrap a matrix in operators.Matrix")
    if _is_physics(operator):
        return Physics.of(operator, device)
    return (operator if isinstance(operator, Operator) else Function(operator)).to(device)


def joined(y: Any) -> Any:
    """A stacked physics gives a `TensorList`. Its parts go end to end, as real numbers."""
    if type(y).__name__ != "TensorList":
        return y
    return torch.cat([flat(joined(part)) for part in y], 1)


def _complex(x: Tensor) -> Tensor:
    return x.to(torch.complex64)


def _with_imaginary_channel(x: Tensor) -> Tensor:
    return torch.cat([x, torch.zeros_like(x)], 1)


def _is_physics(operator: object) -> bool:
    return (
        isinstance(operator, nn.Module)
        and callable(getattr(operator, "A", None))
        and hasattr(operator, "noise_model")
    )


class _Noiseless(nn.Module):
    def __init__(self, physics: nn.Module) -> None:
        super().__init__()
        self.physics = physics

    def forward(self, x: Tensor, sensed: bool) -> Tensor:
        physics: Any = self.physics
        y = physics.A(x)
        return joined(physics.sensor(y) if sensed and hasattr(physics, "sensor") else y)
