"""Weighted sums: of an image's channels, or of two images, (B, 2, C, H, W)."""

import torch
from torch import Tensor

from ganprior.errors import InputError
from ganprior.operators.operator import Function, as_rows
from ganprior.operators.parametric import LinearParametric

LUMA = torch.tensor([0.299, 0.587, 0.114])


def grey(weights: Tensor = LUMA) -> Function:
    """A weighted sum of the channels, (B, 1, H, W). The weights are (3,), or (B, 3)."""
    return Function(sum_channels, as_rows("the weights", weights, axes=1))


def blind_grey() -> LinearParametric:
    """The same, with weights that are non-negative and sum to one as α."""
    return LinearParametric(
        sum_channels, torch.full((3,), 1 / 3), torch.ones(1, 3), True, shrinkage=10
    )


def mixture(weights: Tensor) -> Function:
    """y = α₁x₁ + α₂x₂, plus α₃x₁x₂ if there is a third weight. A row of weights is 2 or 3 long."""
    return Function(_mix, as_rows("the weights", weights, axes=1))


def blind_mixture(nonlinear: bool = False) -> LinearParametric:
    """The same, with non-negative weights as α."""
    guess = torch.tensor([0.5, 0.5, 0.0] if nonlinear else [0.5, 0.5])
    return LinearParametric(_mix, guess, nonnegative=True, shrinkage=0 if nonlinear else 3)


def sum_channels(x: Tensor, weights: Tensor) -> Tensor:
    if x.ndim != 4 or x.shape[1] != weights.shape[1]:
        raise InputError(
            f"this problem needs images with {weights.shape[1]} channels, not {tuple(x.shape[1:])}"
        )
    return (weights[..., None, None] * x).sum(1, keepdim=True)


def _mix(pair: Tensor, weights: Tensor) -> Tensor:
    if pair.ndim != 5 or weights.shape[1] not in (2, 3):
        raise InputError("a mixture needs two or three weights, and a pair of priors or of images")
    first, second = pair.unbind(1)
    a, b, *product = weights[..., None, None, None].unbind(1)
    linear = a * first + b * second
    return linear + product[0] * first * second if product else linear
