"""A user's own forward model."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ganprior.errors import InputError
from ganprior.operators.operator import Operator
from ganprior.runtime.rows import as_tensor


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


def as_rows(name: str, values: Tensor, axes: int) -> Tensor:
    """Parameters with `axes` axes, for all images or for each, with a leading row axis."""
    values = as_tensor(values).float()
    if values.ndim not in (axes, axes + 1) or not values.isfinite().all():
        raise InputError(f"{name} must be finite, with {axes} or {axes + 1} axes")
    return values if values.ndim > axes else values[None]
