"""Rounding to a few levels. It has no gradient, so solvers see the values before the rounding."""

from abc import abstractmethod
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ganprior.errors import InputError
from ganprior.operators.mixing import LUMA, sum_channels
from ganprior.operators.operator import Operator
from ganprior.operators.parametric import Parametric
from ganprior.runtime.rows import as_tensor

# Far enough outside [0, 1] to stand for infinity, which has no gradient.
OPEN_END = 100.0
# A value this far inside its bin stays there under float32's rounding.
INSIDE = 1e-4


@dataclass(frozen=True, eq=False)
class Quantiser(Operator):
    """y = the level of smooth(x). The levels are spread evenly from 0 to 1."""

    @abstractmethod
    def level_of(self, values: Tensor) -> Tensor: ...

    @abstractmethod
    def bin_of(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The lowest and the highest value that give y."""

    @abstractmethod
    def smooth(self, x: Tensor) -> Tensor: ...

    def __call__(self, x: Tensor) -> Tensor:
        return self.level_of(self.smooth(x))

    def keep_known(self, x: Tensor, y: Tensor) -> Tensor:
        """x, with each value moved into its observed bin."""
        low, high = self.bin_of(y)
        values = self.smooth(x)
        wanted = values.clamp(low + INSIDE, high - INSIDE).clamp(0, 1)
        # Towards white or black: adding a constant would push a saturated colour out of range.
        paler, darker = (
            x.lerp(torch.ones_like(x), (wanted - values) / (1 - values)),
            x * wanted / values,
        )
        return paler.where(wanted > values, darker.where(wanted < values, x))


@dataclass(frozen=True, eq=False)
class Quantise(Quantiser):
    """Each value goes to the nearest of `levels`."""

    levels: int

    def __post_init__(self) -> None:
        if self.levels < 2 or self.levels % 1:
            raise InputError(
                f"a quantiser needs a whole number of levels from 2, not {self.levels}"
            )

    def smooth(self, x: Tensor) -> Tensor:
        return x

    def level_of(self, values: Tensor) -> Tensor:
        return (values.clamp(0, 1) * (self.levels - 1)).round() / (self.levels - 1)

    def bin_of(self, y: Tensor) -> tuple[Tensor, Tensor]:
        level, half = self.level_of(y), 0.5 / (self.levels - 1)
        return (level - half).where(level > 0, -OPEN_END), (level + half).where(level < 1, OPEN_END)


@dataclass(frozen=True, eq=False)
class Binarise(Quantiser):
    """RGB → grey → 1 above the threshold and 0 below. The threshold is a number, or (B,)."""

    threshold: Tensor

    by_row = ("threshold",)

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "threshold", as_tensor(self.threshold).float().reshape(-1, 1, 1, 1)
        )

    def smooth(self, x: Tensor) -> Tensor:
        return sum_channels(x, LUMA.to(x.device, non_blocking=True)[None])

    def level_of(self, values: Tensor) -> Tensor:
        return (values > self.threshold).float()

    def bin_of(self, y: Tensor) -> tuple[Tensor, Tensor]:
        white = y > 0.5
        return self.threshold.where(white, -OPEN_END), self.threshold.where(~white, OPEN_END)


@dataclass(frozen=True, eq=False)
class BlindBinarise(Parametric):
    """`Binarise`, with the threshold as α."""

    function: None = None  # type: ignore[assignment]
    guess: Tensor = field(default_factory=lambda: torch.tensor(0.5))

    def given(self, alpha: Tensor) -> Binarise:
        return Binarise(alpha)
