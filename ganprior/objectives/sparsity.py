"""Convex penalties on the image itself, each with its proximal step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from ganprior.dct import dct, inverse_dct


class Sparsity(Protocol):
    def __call__(self, x: Tensor) -> Tensor:
        """The penalty for each row, before λ."""

    def sparse_form(self, x: Tensor) -> Tensor:
        """What the penalty wants to be sparse."""

    def shrink(self, x: Tensor, bound: Tensor, dual: Tensor) -> tuple[Tensor, Tensor]:
        """argmin ½‖u − x‖² + bound·penalty(u), and a dual point from which to start the next."""


@dataclass(frozen=True)
class L1:
    """‖Bx‖₁ for an orthonormal basis B."""

    transform: Callable[[Tensor], Tensor]
    inverse: Callable[[Tensor], Tensor]

    def __call__(self, x: Tensor) -> Tensor:
        return self.transform(x).flatten(1).abs().sum(1)

    def sparse_form(self, x: Tensor) -> Tensor:
        return self.transform(x)

    def shrink(self, x: Tensor, bound: Tensor, dual: Tensor) -> tuple[Tensor, Tensor]:
        coefficients = self.transform(x)
        return self.inverse(coefficients - coefficients.clamp(-bound, bound)), dual


@dataclass(frozen=True)
class TotalVariation:
    """The sum of the gradient's length over pixels and channels (Rudin 1992)."""

    dual_steps: int = 4

    def __call__(self, x: Tensor) -> Tensor:
        return _length(differences(x)).flatten(1).sum(1)

    def sparse_form(self, x: Tensor) -> Tensor:
        return differences(x)

    def shrink(self, x: Tensor, bound: Tensor, dual: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(self.dual_steps):
            dual = dual + differences(x - differences_adjoint(dual)) / 4.5
            dual = dual * (bound / _length(dual)).clamp(max=1)[:, None]
        return x - differences_adjoint(dual), dual


BASES = {"pixels": L1(torch.clone, torch.clone), "dct": L1(dct, inverse_dct)}


def differences(x: Tensor) -> Tensor:
    """Forward differences down and across, (B, 2, C, H, W), zero at the far edges."""
    return torch.stack([pad(x.diff(dim=2), (0, 0, 0, 1)), pad(x.diff(dim=3), (0, 1))], 1)


def differences_adjoint(field: Tensor) -> Tensor:
    down, across = field.unbind(1)
    return -pad(down, (0, 0, 1, 0)).diff(dim=2) - pad(across, (1, 0)).diff(dim=3)


def _length(field: Tensor) -> Tensor:
    # The constant gives a flat patch a gradient of zero, not NaN.
    return (field[:, 0].square() + field[:, 1].square() + 1e-20).sqrt()
