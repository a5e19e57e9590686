"""A frozen generator, with what else was learned beside it."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from ganprior.architecture import Architecture
from ganprior.errors import InputError
from ganprior.priors.denoiser import Denoiser
from ganprior.priors.gaussian import Gaussian


class Prior(nn.Module):
    """z ~ N(0, I) → an image in [0, 1]. Frozen, and always in eval mode.

    Args:
        architecture: What the two networks were built from.
        generator: G.
        discriminator: Images → the logit of P(real).
        gaussian: The mean and covariance of the training images.
        info: Plain facts about the training, such as the dataset's name.
        encoder: A noisy generated image → its z.
        denoiser: For `auto`. It belongs with this very `gaussian`.
        inverse_curvature: (k, k). It shortens searches, which measure a rough one if it is absent.
    """

    architecture: Architecture | None
    discriminator: nn.Module | None
    inverse_curvature: Tensor | None

    def __init__(
        self,
        architecture: Architecture,
        generator: nn.Module,
        discriminator: nn.Module,
        gaussian: Gaussian,
        info: Mapping[str, Any] | None = None,
        encoder: nn.Module | None = None,
        denoiser: Denoiser | None = None,
        inverse_curvature: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.latent_dim = architecture.latent_dim
        self.image_shape: tuple[int, ...] = architecture.image_shape
        self.generator = generator
        self.discriminator = discriminator
        self.gaussian = gaussian
        self.encoder = encoder
        self.denoiser = denoiser
        self.register_buffer("inverse_curvature", inverse_curvature)
        self.info = dict(info or {})
        self.requires_grad_(False).eval()

    @property
    def device(self) -> torch.device:
        return self.gaussian.mean.device

    def forward(self, z: Tensor) -> Tensor:
        """z, (B, k) → (B, C, H, W)."""
        if z.shape[1:] != (self.latent_dim,):
            raise InputError(f"z must have shape (B, {self.latent_dim}), not {tuple(z.shape)}")
        return self.generator(z).contiguous()

    def train(self, mode: bool = True) -> Self:
        # In training mode, batch normalisation would couple the rows of a batch.
        return super().train(False)
