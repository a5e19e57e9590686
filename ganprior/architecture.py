"""The settings from which a generator and its discriminator are built."""

from dataclasses import dataclass

from ganprior.errors import InputError, require_positive, unknown_name

KINDS = "fc", "dcgan", "resnet", "complex"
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
        if self.kind not in KINDS:
            raise unknown_name("architecture", self.kind, KINDS)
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
