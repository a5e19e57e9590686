"""DCGAN (Radford 2016) and its residual variant, for any image size.

Each hidden layer halves or doubles the side, down to about 4 pixels: four layers at 64 × 64.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import nn

from ganprior.priors.layers import Centre, Crop, Residual

Block = Callable[[int, int], nn.Module]


def hidden_widths(size: int, width: int) -> list[int]:
    """Channels of the hidden layers, from the finest to the coarsest."""
    depth = round(math.log2(size / 4))
    return [width * min(2**level, 8) for level in range(depth)]


def generator_layout(size: int, width: int) -> tuple[list[int], int]:
    """The hidden layers' channels from the coarsest on, and the side of that one."""
    widths = hidden_widths(size, width)[::-1]
    return widths, math.ceil(size / 2 ** len(widths))


def _generator(block: Block, latent_dim: int, channels: int, size: int, width: int) -> nn.Module:
    widths, side = generator_layout(size, width)
    return _initialised(
        nn.Linear(latent_dim, widths[0] * side * side, bias=False),
        nn.BatchNorm1d(widths[0] * side * side),
        nn.Unflatten(1, (widths[0], side, side)),
        _leaky(),
        *(block(before, after) for before, after in pairwise(widths)),
        nn.ConvTranspose2d(widths[-1], channels, 4, stride=2, padding=1),
        Crop(size),
        nn.Sigmoid(),
    )


def _discriminator(block: Block, channels: int, size: int, width: int) -> nn.Module:
    widths = hidden_widths(size, width)
    side = size // 2 ** len(widths)
    return _initialised(
        Centre(),
        _halve(channels, widths[0]),
        *(block(before, after) for before, after in pairwise(widths)),
        nn.Flatten(),
        nn.Linear(widths[-1] * side * side, 1),
        nn.Flatten(0),
    )


def _double(before: int, after: int) -> nn.Module:
    return nn.Sequential(
        nn.ConvTranspose2d(before, after, 4, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(after),
        _leaky(),
    )


def _halve(before: int, after: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, 4, stride=2, padding=1),
        _leaky(),
    )


def _double_residually(before: int, after: int) -> nn.Module:
    branch = nn.Sequential(_double(before, after), nn.Conv2d(after, after, 3, padding=1))
    shortcut = nn.Sequential(nn.Conv2d(before, after, 1), nn.Upsample(scale_factor=2))
    return nn.Sequential(Residual(branch, shortcut), nn.BatchNorm2d(after), _leaky())


def _halve_residually(before: int, after: int) -> nn.Module:
    branch = nn.Sequential(_halve(before, after), nn.Conv2d(after, after, 3, padding=1))
    shortcut = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(before, after, 1))
    return nn.Sequential(Residual(branch, shortcut), _leaky())


def _leaky() -> nn.Module:
    # With plain ReLUs every unit of G ends up off near z = 0, the very point that MAP pulls to.
    return nn.LeakyReLU(0.2, inplace=True)


def _initialised(*layers: nn.Module) -> nn.Module:
    network = nn.Sequential(*layers)
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, std=0.02)
            if layer.weight.ndim == 4:
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return network


dcgan_generator = partial(_generator, _double)
dcgan_discriminator = partial(_discriminator, _halve)
resnet_generator = partial(_generator, _double_residually)
resnet_discriminator = partial(_discriminator, _halve_residually)
