"""What every named problem is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ganprior.operators import Operator, Quantiser
from ganprior.seeds import stream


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

    def __call__(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        operator = self.operator(x, ids, seed).to(x.device)
        clean = operator.smooth(x)
        noise = each_image("noise", ids, seed, lambda g: torch.randn(clean.shape[1:], generator=g))
        y = clean + self.deviation() * noise.to(x.device) * operator.observed(clean)
        rounded = operator.level_of(y) if isinstance(operator, Quantiser) else y
        return rounded, self.told(operator).to(x.device)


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
