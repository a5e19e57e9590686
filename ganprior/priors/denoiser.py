"""The denoiser of `auto`: it maps a noisy image to a clean one, in or out of G's range."""

import torch
from torch import Tensor, nn

from ganprior.priors.gaussian import Gaussian
from ganprior.priors.unet import UNet
from ganprior.runtime.rows import by_row

COARSER = 3


class Denoiser(nn.Module):
    """E[x | x + σ·noise]: the Gaussian model's Wiener filter, and a U-Net for what that misses.

    Args:
        width: Channels in the U-Net's narrowest layers.
    """

    def __init__(self, image_shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.width = width
        self.network = UNet(3 * image_shape[0], image_shape, width)

    def forward(self, noisy: Tensor, sigma: Tensor, gaussian: Gaussian) -> Tensor:
        """(B, C, H, W) and σ, (B,) → images, not yet clipped to [0, 1]."""
        with torch.autocast(noisy.device.type, enabled=False):
            # In one pass, since reading the principal components takes longer than using them.
            levels = torch.cat([sigma, COARSER * sigma])
            filtered, coarse = gaussian.denoise(torch.cat([noisy, noisy]), levels).chunk(2)
            # Each input is scaled to about 1 at every noise level, and so is the output.
            removed = (noisy - filtered) / by_row(sigma, noisy)
            detail = (filtered - coarse) / gaussian.denoising_error(COARSER * sigma)
        inputs = torch.cat([4 * filtered - 2, removed, detail], 1)
        correction = self.network(inputs, sigma.log() / 2 + 1).float()
        return filtered + gaussian.denoising_error(sigma) * correction
