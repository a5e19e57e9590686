"""What is known of clean images, on flat rows, so that one image and a pair are handled alike."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from ganprior.precision import has_bfloat16
from ganprior.priors import Prior, Product
from ganprior.priors.product import pair
from ganprior.runtime.batching import generate, in_passes
from ganprior.runtime.rows import by_row

# With no denoiser, an image is taken to differ from G(z) as from its own estimate at this noise.
GENERATOR_SIGMA = 1.0
DETAIL_VARIANCE = 0.02
# The variance that is left to a black or a white pixel, as a share of a grey one's.
SATURATED_VARIANCE = 0.02
# Even where no training image ever varied, this share of σ² is unknown.
WHITE_SHARE = 0.01

Covariance = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class ImageModel:
    """A row, (n,), holds an image for each of `priors`, end to end and in that prior's shape.

    Args:
        start: Where each row starts, (R, n): usually the generator's answer.
    """

    priors: Sequence[Prior]
    start: Tensor

    @classmethod
    def around(cls, prior: Prior, z: Tensor) -> Self:
        priors = [prior.first, prior.second] if isinstance(prior, Product) else [prior]
        latents = z.split([prior.latent_dim for prior in priors], 1)
        return cls(priors, torch.cat([x.flatten(1) for x in map(generate, priors, latents)], 1))

    def take(self, rows: Tensor) -> Self:
        return replace(self, start=self.start[rows])

    def images(self, rows: Tensor) -> Tensor:
        """As an operator takes them."""
        parts = self._parts(rows)
        return parts[0] if len(parts) == 1 else pair(*parts)

    def denoise(self, rows: Tensor, sigma: Tensor, mirrored: bool = False) -> Tensor:
        """E[x | x + σ·noise], with σ of shape (R, 1).

        Args:
            mirrored: Whether a denoiser that knows mirror images is shown one. Its errors differ
                there, so they partly cancel in a mean.
        """
        return self._each(partial(_denoise, mirrored=mirrored), sigma, rows, self.start).clamp(0, 1)

    def covariance(self, x: Tensor, sigma: Tensor) -> Covariance:
        """Of the error of x, an image that was denoised at σ."""
        freedom, white = _freedom(x), WHITE_SHARE * sigma.square()
        return lambda v: (white * v).addcmul_(freedom, self.covariance_times(freedom * v, sigma))

    def covariance_times(self, rows: Tensor, sigma: Tensor) -> Tensor:
        """By the covariance of what denoising at σ leaves unknown, under the Gaussian model."""
        return self._each(_covariance_times, sigma, rows)

    def _each(self, compute: Callable[..., Tensor], sigma: Tensor, *rows: Tensor) -> Tensor:
        if len(self.priors) == 2 and self.priors[0] is self.priors[1]:  # One pass serves both.
            images = (each.reshape(-1, *self.priors[0].image_shape) for each in rows)
            both = compute(self.priors[0], *images, sigma[:, 0].repeat_interleave(2))
            return both.reshape(len(sigma), -1)
        arguments = zip(self.priors, *map(self._parts, rows), strict=True)
        first, *others = (compute(*each, sigma[:, 0]).flatten(1) for each in arguments)
        return torch.cat([first, *others], 1) if others else first

    def _parts(self, rows: Tensor) -> list[Tensor]:
        shapes = [prior.image_shape for prior in self.priors]
        parts = rows.split([math.prod(shape) for shape in shapes], 1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]


def _denoise(prior: Prior, x: Tensor, generated: Tensor, sigma: Tensor, mirrored: bool) -> Tensor:
    if (denoiser := prior.denoiser) is None:
        return generated + _detail(prior, x, generated, sigma)
    if mirrored and prior.info.get("denoiser_mirror"):
        return _denoise(prior, x.flip(3), generated, sigma, False).flip(3)

    def one_pass(rows: Tensor) -> tuple[Tensor]:
        # It was trained in bfloat16, and only its small correction is computed in that.
        with torch.autocast(x.device.type, torch.bfloat16, has_bfloat16(x.device.type)):
            return (denoiser(x[rows], sigma[rows], prior.gaussian),)

    return in_passes(one_pass, len(x), prior, pad=False)[0]


def _covariance_times(prior: Prior, x: Tensor, sigma: Tensor) -> Tensor:
    if prior.denoiser is None:
        sigma = (sigma**-2 + GENERATOR_SIGMA**-2).rsqrt()
    return by_row(sigma, x) ** 2 * prior.gaussian.wiener(x, sigma, often=True)


def _detail(prior: Prior, x: Tensor, generated: Tensor, sigma: Tensor) -> Tensor:
    """What the Gaussian model adds to G(z). Less of it is believed where G(z) is saturated."""
    noise, freedom = by_row(sigma, x) ** 2, _freedom(generated) ** 2
    belief = freedom * (DETAIL_VARIANCE + noise) / (freedom * DETAIL_VARIANCE + noise)
    return belief * _covariance_times(prior, x - generated, sigma) / noise


def _freedom(x: Tensor) -> Tensor:
    """Pixels at black or white hardly move."""
    return (12 * x * (1 - x) + SATURATED_VARIANCE).clamp(SATURATED_VARIANCE, 1).sqrt()
