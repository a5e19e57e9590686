"""The denoiser that `train-generator` trains: a Wiener filter, and a U-Net for what that misses."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, pixel_shuffle, pixel_unshuffle, silu

from ganprior.priors.gaussian import Gaussian
from ganprior.runtime.rows import by_row

# A second filter at this many times σ shows the network which detail is barely above the noise.
COARSER = 3
# Of the noise level's embedding. Stored weights have this shape.
LEVEL_FEATURES = 32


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
        self.network = UNet(3 * self.image_shape[0], self.image_shape, width)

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


class Convolution(nn.Module):
    """A convolution whose weight is a matrix, as Muon needs, laid out for channels-last."""

    def __init__(
        self, before: int, after: int, side: int = 3, stride: int = 1, gain: float = 1
    ) -> None:
        super().__init__()
        self.side, self.stride = side, stride
        inputs = side * side * before
        self.weight = nn.Parameter(gain * torch.randn(after, inputs) / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(after))

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.view(len(self.weight), self.side, self.side, -1).permute(0, 3, 1, 2)
        return conv2d(x, kernel, self.bias, self.stride, self.side // 2)


class Block(nn.Module):
    """A residual block that starts as the identity. The noise level scales its hidden channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Convolution(width, width, gain=math.sqrt(2))
        self.second = Convolution(width, width, gain=0)
        self.gains = nn.Linear(LEVEL_FEATURES, width)

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        gains = 1 + self.gains(level)[..., None, None]
        return x + self.second(silu(self.first(x)) * gains)


class Scale(nn.Module):
    """One resolution: blocks, a detour through the coarser resolutions, and blocks again."""

    def __init__(self, widths: list[int], depths: list[int]) -> None:
        super().__init__()
        width, *coarser = widths
        self.before = nn.ModuleList(Block(width) for _ in range(depths[0]))
        self.after = nn.ModuleList(Block(width) for _ in range(depths[0]))
        self.inner = Scale(coarser, depths[1:]) if coarser else None
        if coarser:
            self.down = Convolution(width, coarser[0], stride=2)
            self.up = Convolution(coarser[0], 4 * width, side=1, gain=0.5)

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        for block in self.before:
            x = block(x, level)
        if self.inner is not None:
            x = x + _doubled(self.up(self.inner(self.down(x), level)), x)
        for block in self.after:
            x = block(x, level)
        return x


class UNet(nn.Module):
    """(B, inputs, H, W) and a log noise level, (B,) → (B, C, H, W) (Ronneberger et al. 2015).

    It works at half the image's side, for speed, and starts as zero.
    """

    def __init__(self, inputs: int, image_shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        channels, *sides = image_shape
        self.level = nn.Sequential(nn.Linear(1, LEVEL_FEATURES), nn.SiLU())
        self.stem = Convolution(4 * inputs, width)
        self.position = nn.Parameter(torch.zeros(*(-(-side // 2) for side in sides), width))
        self.body = Scale([width, 2 * width, 3 * width], [2, 1, 1])
        self.head = Convolution(width, 4 * channels, gain=0)

    def forward(self, x: Tensor, log_level: Tensor) -> Tensor:
        even = pad(x, (0, x.shape[-1] % 2, 0, x.shape[-2] % 2))
        hidden = self.stem(pixel_unshuffle(even, 2).contiguous(memory_format=torch.channels_last))
        hidden = hidden + self.position.permute(2, 0, 1).to(hidden.dtype)
        return _doubled(self.head(self.body(hidden, self.level(log_level[:, None]))), x)


def _doubled(coarse: Tensor, like: Tensor) -> Tensor:
    return pixel_shuffle(coarse, 2)[..., : like.shape[-2], : like.shape[-1]]
