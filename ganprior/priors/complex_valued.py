"""A fully connected generator over the complex numbers (Trabelsi 2018).

Its images have two channels: the real and the imaginary part, each mapped from [−1, 1] to [0, 1].
Weights are stored as pairs of reals, which fused optimisers and the prior file need.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from ganprior.architecture import Architecture

# As in PyTorch's batch normalisation.
EPSILON = 1e-5


class ComplexLinear(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(after, before, 2) / math.sqrt(6 * before))
        self.bias = nn.Parameter(torch.zeros(after, 2))

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, torch.view_as_complex(self.weight), torch.view_as_complex(self.bias))


class ComplexBatchNorm(nn.Module):
    """Gives each unit mean 0 and mean square modulus 1, then applies a complex affine map."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.parts = nn.BatchNorm1d(2 * units, affine=False)
        self.weight = nn.Parameter(torch.tensor([1.0, 0.0]).repeat(units, 1))
        self.bias = nn.Parameter(torch.zeros(units, 2))

    def forward(self, x: Tensor) -> Tensor:
        reals = torch.view_as_real(x).flatten(1)
        mean, variance = self.parts.running_mean, self.parts.running_var
        if self.training:
            self.parts(reals.detach())  # Only to keep its statistics.
            variance, mean = torch.var_mean(reals, 0, correction=0)
        assert mean is not None and variance is not None
        # One scale for both parts, so that a rotation of the input only rotates the output.
        scale = (variance.view(-1, 2).sum(1) + EPSILON).rsqrt()
        centred = x - torch.view_as_complex(mean.view(-1, 2))
        return centred * scale * torch.view_as_complex(self.weight) + torch.view_as_complex(
            self.bias
        )


class ComplexReLU(nn.Module):
    """A ReLU on each part."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.view_as_complex(torch.view_as_real(x).relu())


class Pairs(nn.Module):
    """2k reals → k complex numbers."""

    def forward(self, z: Tensor) -> Tensor:
        return torch.complex(*z.float().chunk(2, dim=1))


class UnitDisc(nn.Module):
    """Keeps the phase, squashes the modulus into [0, 1), and gives the two channels."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        parts = torch.view_as_real(x).mT
        modulus = (parts.square().sum(1, keepdim=True) + EPSILON).sqrt()
        return (parts * modulus.tanh() / modulus / 2 + 0.5).unflatten(2, (self.size, self.size))


def complex_generator(architecture: Architecture) -> list[nn.Module]:
    """Its layers, with as many real weights as the real generator of this width has."""
    latent_dim, size, width = architecture.latent_dim, architecture.size, architecture.width
    ends = latent_dim + math.prod(architecture.image_shape)
    units = round((math.sqrt(ends**2 + 8 * width * (width + ends)) - ends) / 4)
    return [
        Pairs(),
        ComplexLinear(latent_dim // 2, units),
        ComplexBatchNorm(units),
        ComplexReLU(),
        ComplexLinear(units, units),
        ComplexBatchNorm(units),
        ComplexReLU(),
        ComplexLinear(units, size * size),
        UnitDisc(size),
    ]
