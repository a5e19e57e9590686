"""What every named problem is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from ganprior.operators import Operator, Quantiser
from ganprior.runtime.seeds import stream


@dataclass(frozen=True)
class Simulation(ABC):
    """A way to measure images. Its fields are the problem's options.

    Args:
        noise: The deviation of the Gaussian noise on each measurement, before any rounding.
    """

    noise: float = 0.01

    @abstractmethod
    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        """The true one."""

    def told(self, operator: Operator) -> Operator:
        """What a solver learns of the true operator."""
        return operator

    def deviation(self) -> float:
        return self.noise

    def describe(self, chosen: Sequence[str]) -> dict[str, Any]:
        """The first option, or else the noise, and any other of the `chosen` ones."""
        first, *others = [*(f.name for f in fields(self) if f.name != "noise"), "noise"]
        return {name: getattr(self, name) for name in (first, *others) if name in (first, *chosen)}

    def measure(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        """y, and the true operator."""
        operator = self.operator(x, ids, seed).to(x.device)
        clean = operator.smooth(x)
        kind = torch.complex64 if clean.is_complex() else torch.float32
        noise = each_image(
            "noise", ids, seed, lambda g: torch.randn(clean.shape[1:], generator=g, dtype=kind)
        )
        y = clean + self.deviation() * noise.to(x.device) * operator.observed(clean)
        return operator.level_of(y) if isinstance(operator, Quantiser) else y, operator

    def __call__(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        y, operator = self.measure(x, ids, seed)
        return y, self.told(operator).to(x.device)


def each_image(
    purpose: str, ids: Sequence[str], seed: int, draw: Callable[[torch.Generator], Tensor]
) -> Tensor:
    """A draw for each image, fixed by the seed and its id."""
    return torch.stack([draw(stream(purpose, seed, id_)) for id_ in ids])


def uniform(purpose: str, ids: Sequence[str], seed: int, *ranges: tuple[float, float]) -> Tensor:
    """(B, len(ranges))."""
    low, high = torch.tensor(ranges).T
    return low + (high - low) * each_image(
        purpose, ids, seed, lambda g: torch.rand(len(low), generator=g)
    )
