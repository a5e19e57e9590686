"""The U-Net inside every network that maps images to images."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, pixel_shuffle, pixel_unshuffle, silu

# Of the conditions' embedding. Stored weights have this shape.
LEVEL_FEATURES = 32


class UNet(nn.Module):
    """(B, inputs, H, W) and conditions, such as a log noise level → (B, outputs, H, W).

    After Ronneberger et al. 2015. It works at half the image's side, for speed, and starts as zero.

    Args:
        widths: Channels at each resolution, from the finest.
        depths: Residual blocks at each, on the way down and again on the way up.
        conditions: Values that describe each image.
        size: (H, W), for a network that learns what to expect at each place. None serves any size.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        widths: Sequence[int],
        depths: Sequence[int] = (2, 1, 1),
        conditions: int = 1,
        size: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.level = nn.Sequential(nn.Linear(conditions, LEVEL_FEATURES), nn.SiLU())
        self.stem = Convolution(4 * inputs, widths[0])
        halved = size and [-(-side // 2) for side in size]
        self.position = nn.Parameter(torch.zeros(*halved, widths[0])) if halved else None
        self.body = Scale(widths, depths)
        self.head = Convolution(widths[0], 4 * outputs, gain=0)

    def forward(self, x: Tensor, conditions: Tensor) -> Tensor:
        even = pad(x, (0, x.shape[-1] % 2, 0, x.shape[-2] % 2))
        hidden = self.stem(pixel_unshuffle(even, 2).contiguous(memory_format=torch.channels_last))
        if self.position is not None:
            hidden = hidden + self.position.permute(2, 0, 1).to(hidden.dtype)
        return _doubled(self.head(self.body(hidden, self.level(conditions.view(len(x), -1)))), x)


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

    def __init__(self, widths: Sequence[int], depths: Sequence[int]) -> None:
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


def _doubled(coarse: Tensor, like: Tensor) -> Tensor:
    return pixel_shuffle(coarse, 2)[..., : like.shape[-2], : like.shape[-1]]
