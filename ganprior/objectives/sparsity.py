"""Convex penalties on the image itself, each with its proximal step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from ganprior.runtime.dct import dct, inverse_dct


class Sparsity(Protocol):
    """
    Attributes:
        threshold: The `bound` at which the primal-dual method is quickest, for images on [0, 1].
        stillness: Once ten iterations move x by less than this, its error hardly changes.
    """

    threshold: ClassVar[float]
    stillness: ClassVar[float]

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

    threshold: ClassVar = 0.25
    stillness: ClassVar = 0.012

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

    threshold: ClassVar = 0.04
    stillness: ClassVar = 0.005

    def __call__(self, x: Tensor) -> Tensor:
        return _length(differences(x)).flatten(1).sum(1)

    def sparse_form(self, x: Tensor) -> Tensor:
        return differences(x)

    def shrink(self, x: Tensor, bound: Tensor, dual: Tensor) -> tuple[Tensor, Tensor]:
        """One step towards it, which is enough for the primal-dual method."""
        dual = dual.add(differences(x - differences_adjoint(dual)), alpha=1 / 8)
        dual *= (bound / _length(dual)).clamp_(max=1)[:, None]
        return x - differences_adjoint(dual), dual


BASES = {"pixels": L1(torch.clone, torch.clone), "dct": L1(dct, inverse_dct)}


def differences(x: Tensor) -> Tensor:
    """Forward differences down and across, (B, 2, C, H, W), zero at the far edges."""
    field = x.new_zeros(len(x), 2, *x.shape[1:])
    field[:, 0, :, :-1], field[:, 1, :, :, :-1] = x.diff(dim=2), x.diff(dim=3)
    return field


def differences_adjoint(field: Tensor) -> Tensor:
    """For a field that is zero at the far edges."""
    down, across = field.unbind(1)
    x = -down - across
    x[:, :, 1:].add_(down[:, :, :-1])
    x[..., 1:].add_(across[..., :-1])
    return x


def _length(field: Tensor) -> Tensor:
    # The constant gives a flat patch a gradient of zero, not NaN.
    down, across = field.unbind(1)
    return (down.square().addcmul(across, across) + 1e-20).sqrt()
