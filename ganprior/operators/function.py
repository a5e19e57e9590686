"""A user's own forward model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ganprior.operators.operator import Operator


@dataclass(frozen=True, eq=False)
class Function(Operator):
    """y = function(x), or function(x, per_image).

    Args:
        function: Differentiable in x. It is called on any number of rows, and treats each alone.
        per_image: (B, ...), what differs between images. `function` gets the rows that match x.
    """

    function: Callable[..., Tensor]
    per_image: Tensor | None = None

    def __post_init__(self) -> None:
        if self.per_image is not None:
            object.__setattr__(self, "per_image", torch.as_tensor(self.per_image))

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x) if self.per_image is None else self.function(x, self.per_image)

    @property
    def images(self) -> int | None:
        return None if self.per_image is None else len(self.per_image)

    def take(self, rows: Tensor) -> Self:
        return self if self.per_image is None else replace(self, per_image=self.per_image[rows])
