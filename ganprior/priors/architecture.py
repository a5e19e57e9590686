"""The settings from which a generator and its discriminator are built."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from ganprior.errors import InputError, look_up, require_positive
from ganprior.priors import complex_valued, convolutional, fully_connected

Builder = Callable[..., nn.Module]

NETWORKS: dict[str, tuple[Builder, Builder]] = {
    "fc": (fully_connected.generator, fully_connected.discriminator),
    "dcgan": (convolutional.dcgan_generator, convolutional.dcgan_discriminator),
    "resnet": (convolutional.resnet_generator, convolutional.resnet_discriminator),
    "complex": (complex_valued.generator, fully_connected.discriminator),
}
SIZES = range(8, 257)


@dataclass(frozen=True)
class Architecture:
    """The shape of a GAN.

    Args:
        kind: fc, dcgan, resnet, or complex for fc over the complex numbers.
        latent_dim: k, the length of z.
        channels: 1 for grey images, 2 for complex ones, 3 for colour.
        size: Height and width of an image, 8 to 256 pixels.
        width: Units in a hidden layer (fc), or channels in the narrowest one (dcgan, resnet).
        spectral_norm: Whether the discriminator's weights are spectrally normalised.
    """

    kind: str = "fc"
    latent_dim: int = 20
    channels: int = 1
    size: int = 28
    width: int = 500
    spectral_norm: bool = False

    def __post_init__(self) -> None:
        look_up("architecture", self.kind, NETWORKS)
        require_positive(latent_dim=self.latent_dim, width=self.width)
        if self.channels not in (1, 2, 3):
            raise InputError(f"channels must be 1, 2 or 3, not {self.channels}")
        if self.kind == "complex" and (self.channels != 2 or self.latent_dim % 2):
            raise InputError("a complex generator needs 2 channels and an even latent_dim")
        if self.size not in SIZES:
            raise InputError(f"size must be {SIZES[0]} to {SIZES[-1]} pixels, not {self.size}")

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.channels, self.size, self.size

    def generator(self) -> nn.Module:
        """z, (B, k) → images in [0, 1]."""
        build, _ = NETWORKS[self.kind]
        return build(self.latent_dim, self.channels, self.size, self.width)

    def discriminator(self) -> nn.Module:
        """Images in [0, 1] → the logit of P(real), (B,)."""
        _, build = NETWORKS[self.kind]
        network = build(self.channels, self.size, self.width)
        if self.spectral_norm:
            hidden = [m for m in network.modules() if isinstance(m, nn.Linear | nn.Conv2d)][:-1]
            for layer in hidden:
                spectral_norm(layer)
        return network

    def encoder(self) -> nn.Module:
        """Images → z: the discriminator's hidden layers, without dropout, under a wider head."""
        _, build = NETWORKS[self.kind]
        *body, head, _ = build(self.channels, self.size, self.width).children()
        hidden = [layer for layer in body if not isinstance(layer, nn.Dropout)]
        return nn.Sequential(*hidden, nn.Linear(cast(nn.Linear, head).in_features, self.latent_dim))
