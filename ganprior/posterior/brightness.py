"""An image's brightness, which an operator may measure far too well, or not at all."""

from collections.abc import Callable

import torch
from torch import Tensor

from ganprior.posterior.model import Posterior, Source
from ganprior.runtime.rows import by_row, energy, mean_square
from ganprior.runtime.seeds import stream

# Limits on `brightness_gain`. Below the first it is only rounding. It is about m/n for a Gaussian
# matrix, and about m for one of zeros and ones.
BLIND, DOMINANT = 1e-6, 30
# Σ gets this much white noise. On validation faces, the error is then 0.07, and the mean's 0.10.
DETAIL_SIGMA = 0.3


def brightness_gain(times: Callable[[Tensor], Tensor], white: Tensor) -> Tensor:
    """A linear map's squared gain on white images, over that of a typical measurement, (R,)."""
    detail = torch.randn(white[0].numel(), generator=stream("level")).to(white.device)
    typical = mean_square(times((detail - detail.mean()).view_as(white[0]).expand_as(white)))
    return energy(times(white)) / white[0].numel() / typical[:, 0]


def with_likely_brightness(posterior: Posterior, x: Tensor) -> Tensor:
    """Where T is blind to brightness, x gets the Gaussian model's, as far as it stays in [0, 1].

    A local denoiser has no opinion on it, so it would drift, and chains would keep G(z)'s.
    """
    source, *others = posterior.sources
    if others or not posterior.linear or source.is_mostly_blank:  # The blank part settles it.
        return x
    images = posterior.images(x)
    channels = images.shape[1] if images.shape[1] == 3 else 0
    for chosen in slice(None), *(slice(n, n + 1) for n in range(channels)):
        white, part = torch.zeros_like(images), images[:, chosen].flatten(1)
        white[:, chosen] = 1
        if (is_blind := brightness_gain(posterior.problem.forward, white) < BLIND).any():
            shift = _likeliest_shifts(source, images)[:, chosen].mean(1)
            shift = shift.clamp(-part.amin(1), 1 - part.amax(1))
            images = images + by_row(shift * is_blind, images) * white
    return images.flatten(1)


def _likeliest_shifts(source: Source, images: Tensor) -> Tensor:
    """The t, (B, C), to add to the channels that minimises (x + t − μ)ᵀΣ⁻¹(x + t − μ)."""
    count, gaussian = images.shape[1], source.gaussian
    if source.prior.image_shape is None:  # Its detail says nothing of the brightness.
        return (gaussian.mean - images).mean((2, 3))
    whites = torch.eye(count, device=images.device)[..., None, None].expand(-1, *images.shape[1:])
    weighed = (whites - gaussian.wiener(whites, images.new_full((count,), DETAIL_SIGMA))).flatten(1)
    lacking = (gaussian.mean - images).flatten(1) @ weighed.T
    return torch.linalg.solve(whites.flatten(1) @ weighed.T, lacking, left=False)
