"""How much an operator magnifies the differences between images."""

from functools import lru_cache

import torch
from torch import Tensor

from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.batching import generate, images_per_search
from ganprior.runtime.seeds import stream

IMAGES = 16


def gain(problem: Problem) -> Tensor:
    """‖T(a) − T(b)‖² / ‖a − b‖² over pairs of generated images, for each row.

    This sets step sizes. 1/‖A‖² would be far too cautious: no two images differ along A's
    strongest direction.
    """
    images = typical_images(problem.prior)
    size = images_per_search(problem.prior, IMAGES)
    if (problem.operator.images or 1) > size:  # Each row holds the measurements of every image.
        return torch.cat([gain(part) for part in problem.split(size)])
    if rows := problem.operator.images:
        measured = torch.stack([problem.forward(x.expand(rows, *x.shape)) for x in images])
    else:
        measured = problem.forward(images)[:, None]
    ratio = measured.var(0).sum(1) / images.var(0).sum()
    return ratio.clamp(min=1e-20).expand(len(problem))


def typical_images(prior: Prior) -> Tensor:
    return _images(prior, prior.device)


@lru_cache(maxsize=4)
def _images(prior: Prior, device: torch.device) -> Tensor:
    z = torch.randn(IMAGES, prior.latent_dim, generator=stream("gain"))
    return generate(prior, z.to(device))
