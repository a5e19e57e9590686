"""The untrained generator, discriminator and encoder of an architecture.

`fc` has two hidden layers. `dcgan` (Radford, Metz and Chintala 2016) and its residual variant halve
or double the side in each hidden layer, down to about 4 pixels: four layers at 64 × 64.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from ganprior.architecture import Architecture
from ganprior.priors.complex_valued import complex_generator

type Layers = list[nn.Module]
type Block = Callable[[int, int], nn.Module]

# The usual share for a fully connected discriminator, which overfits without it.
DROPOUT = 0.3
# With plain ReLUs every unit of G ends up off near z = 0, the very point that MAP pulls to.
_leaky = partial(nn.LeakyReLU, 0.2, inplace=True)


def new_generator(architecture: Architecture) -> nn.Module:
    """z, (B, k) → images in [0, 1]."""
    return _network(NETWORKS[architecture.kind][0](architecture), architecture)


def new_discriminator(architecture: Architecture) -> nn.Module:
    """Images in [0, 1] → the logit of P(real), (B,)."""
    network = _network(
        [*NETWORKS[architecture.kind][1](architecture, 1), nn.Flatten(0)], architecture
    )
    if architecture.spectral_norm:  # Miyato et al. 2018.
        for layer in [m for m in network.modules() if isinstance(m, nn.Linear | nn.Conv2d)][:-1]:
            spectral_norm(layer)
    return network


def new_encoder(architecture: Architecture) -> nn.Module:
    """Images → z: the discriminator's hidden layers, without dropout, under a wider head."""
    layers: list[Any] = NETWORKS[architecture.kind][1](architecture, architecture.latent_dim)
    layers[-1].reset_parameters()  # It is trained by regression, so PyTorch's own start suits it.
    return _network([each for each in layers if not isinstance(each, nn.Dropout)], architecture)


def _network(layers: Layers, architecture: Architecture) -> nn.Module:
    """It remembers its architecture, so that a prior can save it and fold it."""
    network: Any = nn.Sequential(*layers)
    network.architecture = architecture
    return network


def _dense_generator(architecture: Architecture) -> Layers:
    width = architecture.width
    return [
        nn.Linear(architecture.latent_dim, width, bias=False),
        nn.BatchNorm1d(width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width, bias=False),
        nn.BatchNorm1d(width),
        nn.ReLU(inplace=True),
        nn.Linear(width, math.prod(architecture.image_shape)),
        nn.Sigmoid(),
        nn.Unflatten(1, architecture.image_shape),
    ]


def _dense_discriminator(architecture: Architecture, outputs: int) -> Layers:
    width, narrow = architecture.width, (architecture.width + 1) // 2
    return [
        Centre(),
        nn.Flatten(),
        nn.Linear(math.prod(architecture.image_shape), width),
        nn.LeakyReLU(0.2),
        nn.Dropout(DROPOUT),
        nn.Linear(width, narrow),
        nn.LeakyReLU(0.2),
        nn.Dropout(DROPOUT),
        nn.Linear(narrow, outputs),
    ]


def hidden_widths(size: int, width: int) -> list[int]:
    """Channels of a DCGAN's hidden layers, from the finest to the coarsest."""
    return [width * min(2**level, 8) for level in range(round(math.log2(size / 4)))]


def _convolutional_generator(block: Block, architecture: Architecture) -> Layers:
    widths = hidden_widths(architecture.size, architecture.width)[::-1]
    side = math.ceil(architecture.size / 2 ** len(widths))
    return _initialised(
        nn.Linear(architecture.latent_dim, widths[0] * side * side, bias=False),
        nn.BatchNorm1d(widths[0] * side * side),
        nn.Unflatten(1, (widths[0], side, side)),
        _leaky(),
        *(block(before, after) for before, after in pairwise(widths)),
        nn.ConvTranspose2d(widths[-1], architecture.channels, 4, stride=2, padding=1),
        Crop(architecture.size, architecture.size),
        nn.Sigmoid(),
    )


def _convolutional_discriminator(block: Block, architecture: Architecture, outputs: int) -> Layers:
    widths = hidden_widths(architecture.size, architecture.width)
    side = architecture.size // 2 ** len(widths)
    return _initialised(
        Centre(),
        _halve(architecture.channels, widths[0]),
        *(block(before, after) for before, after in pairwise(widths)),
        nn.Flatten(),
        nn.Linear(widths[-1] * side * side, outputs),
    )


def _double(before: int, after: int) -> nn.Module:
    doubling = nn.ConvTranspose2d(before, after, 4, stride=2, padding=1, bias=False)
    return nn.Sequential(doubling, nn.BatchNorm2d(after), _leaky())


def _halve(before: int, after: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 4, stride=2, padding=1), _leaky())


def _double_residually(before: int, after: int) -> nn.Module:
    branch = nn.Sequential(_double(before, after), nn.Conv2d(after, after, 3, padding=1))
    shortcut = nn.Sequential(nn.Conv2d(before, after, 1), nn.Upsample(scale_factor=2))
    return nn.Sequential(Residual(branch, shortcut), nn.BatchNorm2d(after), _leaky())


def _halve_residually(before: int, after: int) -> nn.Module:
    branch = nn.Sequential(_halve(before, after), nn.Conv2d(after, after, 3, padding=1))
    shortcut = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(before, after, 1))
    return nn.Sequential(Residual(branch, shortcut), _leaky())


def _initialised(*layers: nn.Module) -> Layers:
    """As in the DCGAN paper, and with channels last, which convolutions run fastest on."""
    for layer in nn.Sequential(*layers).modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, std=0.02)
            if layer.weight.ndim == 4:
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return list(layers)


class Centre(nn.Module):
    """[0, 1] → [−1, 1]."""

    def forward(self, x: Tensor) -> Tensor:
        return 2 * x - 1


class Crop(nn.Module):
    """The central pixels."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height, self.width = height, width

    def forward(self, x: Tensor) -> Tensor:
        top, left = (x.shape[-2] - self.height) // 2, (x.shape[-1] - self.width) // 2
        whole = x.shape[-2:] == (self.height, self.width)
        return x if whole else x[..., top : top + self.height, left : left + self.width]


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


# For each kind of architecture, the layers of its generator and of its discriminator.
NETWORKS: dict[str, tuple[Callable[..., Layers], Callable[..., Layers]]] = {
    "fc": (_dense_generator, _dense_discriminator),
    "dcgan": (
        partial(_convolutional_generator, _double),
        partial(_convolutional_discriminator, _halve),
    ),
    "resnet": (
        partial(_convolutional_generator, _double_residually),
        partial(_convolutional_discriminator, _halve_residually),
    ),
    "complex": (complex_generator, _dense_discriminator),
}
