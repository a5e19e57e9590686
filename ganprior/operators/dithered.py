"""An operator whose slope is averaged over nearby images, so that it has one where it is flat."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ganprior.operators.operator import Operator
from ganprior.runtime.seeds import stream

# Opposite pairs of images, and their distance in each pixel. More loses 2 dB on saturated digits.
PAIRS, DITHER = 2, 0.1


@dataclass(frozen=True, eq=False)
class Dithered(Operator):
    """T(x), with the derivative of E[T(x + dither)]: statistical linearisation (Booton 1953).

    Args:
        clamped: Whether T needs images above black, as a root or a logarithm does.
    """

    inner: Operator
    clamped: bool = False

    by_row = ("inner",)

    def __call__(self, x: Tensor) -> Tensor:
        dithers = DITHER * torch.randn(PAIRS, *x.shape[1:], generator=stream("dither")).to(x.device)
        shifts = [*dithers, *-dithers]
        shifts = [each.maximum(-x.detach() / 2) for each in shifts] if self.clamped else shifts
        mean = torch.stack([self.inner(x + each) for each in shifts]).mean(0)
        return self.inner(x.detach()) + (mean - mean.detach())

    def difference(self, a: Tensor, b: Tensor) -> Tensor:
        return self.inner.difference(a, b)

    def observed(self, y: Tensor) -> Tensor:
        return self.inner.observed(y)
