"""A deepinv `Physics` as an operator. deepinv itself is never imported."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ganprior.operators.operator import Operator

# deepinv's names for what may differ between images.
PER_IMAGE = "mask", "filter", "angle", "coil_maps", "Fh", "Fhc", "Fh2"


@dataclass(frozen=True, eq=False)
class Physics(Operator):
    """y = physics.A(x), which is without the noise that `physics(x)` adds.

    Args:
        per_image: The physics' masks and filters that have a row for each image, by name.
    """

    noiseless: nn.Module
    per_image: dict[str, Tensor]

    @classmethod
    def of(cls, physics: nn.Module, device: torch.device) -> Self:
        # A copy, since a physics stores what it is called with.
        noiseless = _Noiseless(deepcopy(physics)).to(device)
        buffers = noiseless.named_buffers()
        batched = {n: b for n, b in buffers if n.endswith(PER_IMAGE) and b.ndim >= 4 and len(b) > 1}
        return cls(noiseless, batched)

    def __call__(self, x: Tensor) -> Tensor:
        if not self.per_image:
            return self.noiseless(x)
        return functional_call(self.noiseless, self.per_image, (x,))

    @property
    def images(self) -> int | None:
        return next(map(len, self.per_image.values()), None)

    def take(self, rows: Tensor) -> Self:
        return replace(self, per_image={name: b[rows] for name, b in self.per_image.items()})


def is_physics(operator: object) -> bool:
    return (
        isinstance(operator, nn.Module)
        and callable(getattr(operator, "A", None))
        and hasattr(operator, "noise_model")
    )


class _Noiseless(nn.Module):
    def __init__(self, physics: nn.Module) -> None:
        super().__init__()
        self.physics = physics

    def forward(self, x: Tensor) -> Tensor:
        return self.physics.A(x)  # type: ignore[operator]
