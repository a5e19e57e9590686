"""Problems with a blind twin, which measures alike but tells the solver no parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ganprior import operators
from ganprior.operators import Operator
from ganprior.simulation.simulation import Simulation, uniform

KERNEL_SIZE = 7


@dataclass(frozen=True)
class Deblur(Simulation):
    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        paths = uniform("kernel", ids, seed, (0, 2 * math.pi), (-2, 2))
        return operators.blur(torch.stack([_motion_kernel(*path) for path in paths]))


@dataclass(frozen=True)
class BlindDeblur(Deblur):
    def told(self, operator: Operator) -> Operator:
        return operators.blind_blur(KERNEL_SIZE)


@dataclass(frozen=True)
class Colorize(Simulation):
    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        weights = uniform("colour", ids, seed, (0.2, 0.4), (0.45, 0.7), (0.05, 0.25))
        return operators.grey(weights / weights.sum(1, keepdim=True))


@dataclass(frozen=True)
class BlindColorize(Colorize):
    def told(self, operator: Operator) -> Operator:
        return operators.blind_grey()


@dataclass(frozen=True)
class Binarize(Simulation):
    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return operators.Binarise(uniform("threshold", ids, seed, (0.4, 0.6)))


@dataclass(frozen=True)
class BlindBinarize(Binarize):
    def told(self, operator: Operator) -> Operator:
        return operators.BlindBinarise()


@dataclass(frozen=True)
class Separate(Simulation):
    """It measures pairs of images, (B, 2, C, H, W)."""

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return operators.mixture(torch.tensor([0.6, 0.4]))


@dataclass(frozen=True)
class BlindSeparate(Separate):
    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        first = uniform("mixture", ids, seed, (0.55, 0.75))
        return operators.mixture(torch.cat([first, 1 - first], 1))

    def told(self, operator: Operator) -> Operator:
        return operators.blind_mixture()


@dataclass(frozen=True)
class SeparateNonlinear(Separate):
    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return operators.mixture(
            uniform("mixture", ids, seed, (0.5, 0.6), (0.25, 0.35), (0.1, 0.3))
        )

    def told(self, operator: Operator) -> Operator:
        return operators.blind_mixture(nonlinear=True)


def _motion_kernel(heading: Tensor, turn: Tensor) -> Tensor:
    """The trace of a camera that speeds up along an arc, with its centre of mass in the middle."""
    time = torch.linspace(0, 1, 64)
    path = torch.view_as_real(torch.polar(0.3 + time, heading + turn * time)).cumsum(0)
    path = path - path.mean(0)
    radius = KERNEL_SIZE // 2
    offsets = (radius * path / path.abs().max())[..., None] - torch.arange(-radius, radius + 1)
    down, across = (1 - offsets.abs()).relu().unbind(1)
    return down.T @ across / len(time)
