"""Two independent priors as one, for mixtures."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from ganprior.errors import InputError
from ganprior.priors.prior import Prior


class Product(Prior):
    """z = (z₁, z₂) → a pair of images, (B, 2, C, H, W). It has no discriminator or Gaussian."""

    def __init__(self, first: Prior, second: Prior) -> None:
        nn.Module.__init__(self)
        if first.device != second.device:
            raise InputError(
                f"the priors are on different devices: {first.device}, {second.device}"
            )
        self.first, self.second = first, second
        self.architecture = self.encoder = None
        self.latent_dim = first.latent_dim + second.latent_dim
        self.image_shape = 2, *map(max, first.image_shape, second.image_shape)
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.first.device

    def forward(self, z: Tensor) -> Tensor:
        split = self.first.latent_dim
        if self.first is self.second and z.shape[1:] == (2 * split,):  # One pass serves both.
            return self.first(z.reshape(-1, split)).unflatten(0, (-1, 2))
        return pair(self.first(z[:, :split]), self.second(z[:, split:]))


def pair(first: Tensor, second: Tensor) -> Tensor:
    """Two batches as pairs. The smaller images are enlarged, and grey ones repeated to colour."""
    size = torch.Size(map(max, first.shape[2:], second.shape[2:]))
    enlarged = (
        x if x.shape[2:] == size else interpolate(x, size, mode="bilinear") for x in (first, second)
    )
    return torch.stack(torch.broadcast_tensors(*enlarged), 1)
