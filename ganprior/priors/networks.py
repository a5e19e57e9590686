"""The untrained networks of an architecture."""

from collections.abc import Callable
from typing import cast

from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from ganprior.architecture import Architecture
from ganprior.priors import complex_valued, convolutional, fully_connected

Builder = Callable[..., nn.Module]

NETWORKS: dict[str, tuple[Builder, Builder]] = {
    "fc": (fully_connected.generator, fully_connected.discriminator),
    "dcgan": (convolutional.dcgan_generator, convolutional.dcgan_discriminator),
    "resnet": (convolutional.resnet_generator, convolutional.resnet_discriminator),
    "complex": (complex_valued.generator, fully_connected.discriminator),
}


def new_generator(shape: Architecture) -> nn.Module:
    """z, (B, k) → images in [0, 1]."""
    build, _ = NETWORKS[shape.kind]
    return build(shape.latent_dim, shape.channels, shape.size, shape.width)


def new_discriminator(shape: Architecture) -> nn.Module:
    """Images in [0, 1] → the logit of P(real), (B,)."""
    _, build = NETWORKS[shape.kind]
    network = build(shape.channels, shape.size, shape.width)
    if shape.spectral_norm:
        for layer in [m for m in network.modules() if isinstance(m, nn.Linear | nn.Conv2d)][:-1]:
            spectral_norm(layer)
    return network


def new_encoder(shape: Architecture) -> nn.Module:
    """Images → z: the discriminator's hidden layers, without dropout, under a wider head."""
    _, build = NETWORKS[shape.kind]
    *body, head, _ = build(shape.channels, shape.size, shape.width).children()
    hidden = [layer for layer in body if not isinstance(layer, nn.Dropout)]
    return nn.Sequential(*hidden, nn.Linear(cast(nn.Linear, head).in_features, shape.latent_dim))
