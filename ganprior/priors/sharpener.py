"""The network that turns a posterior mean into a realistic image."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ganprior.priors.denoiser import DETAIL, local_mean, on_any_image
from ganprior.priors.unet import UNet

# The posterior mean, and three pictures of what the measurements leave open.
HINTS = 4
# Those pictures are grey where they say nothing, and this many deviations from black to white.
HINT_RANGE = 8
# About the error of a posterior mean, and so of what the network adds to it.
TYPICAL_ERROR = 0.03


class Sharpener(nn.Module):
    """S(x̂, hints) = x̂ + e·U(x̂, hints): from posterior means to the distribution of real images.

    It is the transport map of Freirich, Michaeli and Meir 2021. `posterior.sharpening` makes the
    hints, by which one network serves every operator.

    Args:
        width: Channels in the U-Net's narrowest layers.
        shape: (C, H, W). None serves images of any size with any number of channels.
    """

    def __init__(self, width: int, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.width, self.shape = width, shape and tuple(shape)
        channels, *size = shape or (3,)
        widths = width, 2 * width, 3 * width
        self.network = UNet((HINTS + 1) * channels, channels, widths, (2, 2, 1), size=size or None)

    def forward(self, hints: Tensor) -> Tensor:
        """(B, HINTS, C, H, W) on [0, 1], of which the first is x̂ → images, not yet clipped."""
        return self._through(hints) if self.shape else on_any_image(self._through, hints)

    def _through(self, hints: Tensor) -> Tensor:
        x, others = hints[:, 0], HINT_RANGE * (hints[:, 1:].flatten(1, 2) - 0.5)
        mean = local_mean(x)
        inputs = torch.cat([4 * mean - 2, (x - mean) / DETAIL, others], 1)
        return x + TYPICAL_ERROR * self.network(inputs, x.new_zeros(len(x))).float()
