"""The denoisers that `train-generator` trains: a Wiener filter, and a U-Net for what it misses."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from ganprior.priors.gaussian import Gaussian
from ganprior.priors.unet import UNet
from ganprior.runtime.rows import by_row
from ganprior.runtime.tiling import in_tiles

# A second filter at this many times σ shows the network which detail is barely above the noise.
COARSER = 3
# Photographs deviate by about this much from their 5 × 5 mean.
DETAIL = 0.05
# Longer images are denoised in tiles. Those of `restore` are shorter, so they are not cut twice.
LONGEST_WHOLE = 1280


class Denoiser(nn.Module):
    """D(y, σ) = W(y, σ) + e(σ)·U(y, σ) ≈ E[x | x + σ·noise].

    W is the Gaussian model's Wiener filter, e its expected error, and U a U-Net. U's inputs and
    its target are about 1 at every σ, as in Karras et al. 2022.

    Args:
        gaussian: The model that U learns to correct. It is shared with the prior, and stored there.
        width: Channels in the U-Net's narrowest layers.
    """

    gaussian: Gaussian

    def __init__(self, gaussian: Gaussian, width: int) -> None:
        super().__init__()
        vars(self)["gaussian"] = gaussian  # Not as a submodule, which would be stored twice.
        self.image_shape, self.width = gaussian.image_shape, width
        channels, *size = self.image_shape
        self.network = UNet(3 * channels, channels, (width, 2 * width, 3 * width), size=size)

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """(B, C, H, W) and σ, (B,) → images, not yet clipped to [0, 1]."""
        gaussian = self.gaussian.to(noisy.device)
        with torch.autocast(noisy.device.type, enabled=False):
            # In one pass, since reading the principal components takes longer than using them.
            levels = torch.cat([sigma, COARSER * sigma])
            filtered, coarse = gaussian.denoise(torch.cat([noisy, noisy]), levels).chunk(2)
            removed = (noisy - filtered) / by_row(sigma, noisy)
            detail = (filtered - coarse) / gaussian.denoising_error(COARSER * sigma)
        inputs = torch.cat([4 * filtered - 2, removed, detail], 1)
        correction = self.network(inputs, sigma.log() / 2 + 1).float()
        return filtered + gaussian.denoising_error(sigma) * correction


class LocalDenoiser(nn.Module):
    """D(y, σ) = W(y, σ) + e(σ)·U(y, σ), for images of any size with any number of channels.

    W is a Wiener filter with two bands: it keeps the local mean, and shrinks the detail about it.
    A second network of U's shape undoes real `DAMAGES`, whose strength it judges for itself.

    Args:
        width: Channels in the U-Net's narrowest layers.
    """

    # What `repair` knows: a camera's noise, JPEG compression, and shrinking by an unknown filter.
    DAMAGES = "noise", "jpeg", "shrinking"

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        widths = width, 2 * width, 5 * width // 2
        self.network = UNet(6, 3, widths, (3, 2, 1), conditions=1 + len(self.DAMAGES))
        # Training teaches `network` everything, copies it here, and goes on with white noise alone.
        self.mender = deepcopy(self.network).requires_grad_(False)
        self.register_load_state_dict_pre_hook(_with_mender)

    def forward(self, noisy: Tensor, sigma: Tensor, damage: Tensor | None = None) -> Tensor:
        """(B, C, H, W) and σ, (B,) → images, not yet clipped to [0, 1].

        Args:
            damage: In training, one-hot, (B, len(DAMAGES)), for rows with real damage and σ = 0.
        """
        damage = sigma.new_zeros(len(sigma), len(self.DAMAGES)) if damage is None else damage
        return on_any_image(partial(self._through, self.network), noisy, sigma, damage)

    def _through(self, network: UNet, noisy: Tensor, sigma: Tensor, damage: Tensor) -> Tensor:
        mean = local_mean(noisy)
        variance = DETAIL**2 + by_row(sigma, noisy).square()
        inputs = torch.cat([4 * mean - 2, (noisy - mean) * variance.rsqrt()], 1)
        level = (sigma.log() / 2 + 1).where(sigma > 0, 0)
        correction = network(inputs, torch.column_stack([level, damage])).float()
        error = self.expected_error(sigma.where(sigma > 0, DETAIL))
        return mean.lerp(noisy, DETAIL**2 / variance) + error * correction

    def repair(self, y: Tensor, damage: str) -> Tensor:
        """E[x | y], for images with one of the `DAMAGES`. Shrunk ones come enlarged by bicubic."""
        chosen = y.new_tensor([name == damage for name in self.DAMAGES])
        told = y.new_zeros(len(y)), chosen.expand(len(y), -1)
        return on_any_image(partial(self._through, self.mender), y, *told)

    @staticmethod
    def expected_error(sigma: Tensor) -> Tensor:
        """e(σ), (B, 1, 1, 1): the filter's error in the detail, and noise left in the mean."""
        error = sigma * DETAIL / (sigma.square() + DETAIL**2).sqrt() + sigma / 10
        return error[:, None, None, None]


def local_mean(x: Tensor) -> Tensor:
    """Over 5 × 5 pixels. Apart from it, the detail keeps its precision in bfloat16."""
    return avg_pool2d(x, 5, 1, 2, count_include_pad=False)


def on_any_image(network: Callable[..., Tensor], x: Tensor, *told: Tensor) -> Tensor:
    """A network for colour patches, on x of any size and channels, (B, ..., C, H, W).

    Args:
        told: Its further arguments, with a row for each image.
    """
    if max(size := x.shape[-2:]) > LONGEST_WHOLE:
        return in_tiles(lambda window: on_any_image(network, x[..., *window], *told), size)
    if (channels := x.shape[-3]) == 3:
        return network(x, *told)
    greys = x.movedim(-3, 1).flatten(0, 1).unsqueeze(-3)  # Each channel is a grey image.
    told = tuple(each.repeat_interleave(channels, 0) for each in told)
    colours = network(greys.expand(*greys.shape[:-3], 3, *size), *told)
    return colours.mean(1).unflatten(0, (-1, channels))


def _with_mender(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
    """A stored denoiser may have one network for both jobs."""
    for name in [name for name in state if name.startswith(f"{prefix}network.")]:
        state.setdefault(name.replace(f"{prefix}network.", f"{prefix}mender.", 1), state[name])
