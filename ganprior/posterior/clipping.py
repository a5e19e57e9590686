"""Noise in an image that was saved: clipped at black and white, so no longer Gaussian there."""

import torch
from torch import Tensor

from ganprior.seeds import stream

MEDIAN_OF_NORMAL = 0.6745
# Clipping at its mean takes this share of the noise's variance.
CLIPPED_VARIANCE = 0.66


def noise_in(y: Tensor) -> Tensor:
    """The deviation of white noise on images, (B, 1, 1, 1), from their finest diagonal detail."""
    detail = y.diff(dim=2).diff(dim=3).abs().flatten(1) / 2
    median = detail.median(1).values if detail.numel() else y.new_zeros(len(y))
    return median[:, None, None, None] / MEDIAN_OF_NORMAL


def unclipped(y: Tensor) -> Tensor:
    """y, with a plausible overshoot drawn for each value that is exactly black or white."""
    side = (y == 1).float() - (y == 0).float()
    # Where the image itself is black or white, half of the values are clipped.
    saturated = (2 * side.abs().mean((1, 2, 3), keepdim=True)).clamp(max=1)
    noise = noise_in(y) / (1 - CLIPPED_VARIANCE * saturated).sqrt()
    draws = torch.randn(y.shape[1:], generator=stream("overshoot")).abs().to(y.device)
    return y + side * noise * draws
