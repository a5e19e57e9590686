"""Noise in an image that was saved is clipped, and seldom white. These make it so again."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ganprior.priors.stationary import COLOUR_AXES, opponent_colours
from ganprior.runtime.dct import dct, inverse_dct
from ganprior.runtime.seeds import stream

# Of |x| for a standard normal x.
MEDIAN_OF_NORMAL = 0.6745
# Clipping at its mean takes this share of the noise's variance.
CLIPPED_VARIANCE = 0.66
# Of frequency, as JPEG has them.
BANDS = 8
# A clean image's own fine detail stays below this.
NOTICEABLE = 0.06


def noise_in(y: Tensor) -> Tensor:
    """The deviation of white noise on images, (B, 1, 1, 1), passing over any NaN.

    It is the median of their finest diagonal detail (Donoho and Johnstone 1994).
    """
    detail = y.diff(dim=2).diff(dim=3).abs().flatten(1) / 2
    median = detail.nanmedian(1).values.nan_to_num() if detail.numel() else y.new_zeros(len(y))
    return median[:, None, None, None] / MEDIAN_OF_NORMAL


def unclipped(y: Tensor) -> Tensor:
    """y, with a plausible overshoot drawn for each value that is exactly black or white."""
    side = (y == 1).float() - (y == 0).float()
    # Where the image itself is black or white, half of the values are clipped.
    saturated = (2 * side.abs().mean((1, 2, 3), keepdim=True)).clamp(max=1)
    noise = noise_in(y) / (1 - CLIPPED_VARIANCE * saturated).sqrt()
    draws = torch.randn(y.shape[1:], generator=stream("overshoot")).to(y.device)
    # A patch that is all black or white, such as a border, never had noise. It gets both signs.
    painted = avg_pool2d(side, 3, 1, 1, count_include_pad=False).abs() == 1
    return y + side * noise * draws.where(painted, draws.abs())


def whitened(y: Tensor) -> Tensor:
    """Colour images, with noise added to the colours and frequencies that have less than others.

    A grey image has no colour noise, and JPEG drops the finest. The denoiser would take that for a
    sign that there is none at all.
    """
    if y.shape[1] != 3 or min(y.shape[2:]) < 16:
        return y
    spectrum = dct(opponent_colours(y))
    down, across = (torch.arange(side, device=y.device) / side for side in y.shape[2:])
    bands = (BANDS * down[:, None].maximum(across)).long()
    powers = torch.stack([spectrum[..., bands == b].square().mean(2) for b in range(BANDS)], 2)
    level = powers[:, :, BANDS // 2 :].mean(2).amax(1)[:, None, None]
    noisy = (level > NOTICEABLE**2) & (noise_in(y)[:, 0] > NOTICEABLE / 6)
    lacking = (level - powers) * (noisy & (powers < level / 2))
    draws = torch.randn(y.shape[1:], generator=stream("whitening")).to(y.device)
    added = inverse_dct(lacking.sqrt()[..., bands] * draws)
    return y + torch.einsum("ac,bahw->bchw", COLOUR_AXES.to(y), added)
