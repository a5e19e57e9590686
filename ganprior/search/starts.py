"""Starting points: (problem, count) → latents, (B, count, k). They depend on no other image."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ganprior.operators import Modulo
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.batching import generate
from ganprior.runtime.rows import flat
from ganprior.runtime.seeds import stream
from ganprior.search.encoding import encode

Starts = Callable[[Problem, int], Tensor]

LARGEST_BANK = 4096
BANK_VALUES = 2**22
# Times the square of the number of starts, where the encoder gives the first.
SMALL_BANK = 32
SHORTLIST = 384
# Draws from the centre of N(0, I) lie in wider basins than those from its shell.
BANK_DEVIATION = 0.8


def zero(problem: Problem, count: int) -> Tensor:
    return torch.zeros(len(problem), count, problem.prior.latent_dim, device=problem.y.device)


def random(problem: Problem, count: int) -> Tensor:
    return _draw(problem.prior, problem.seed, count).expand(len(problem), -1, -1)


def encoded(problem: Problem, count: int) -> Tensor:
    """The encoder's estimate, and then the best of a small bank."""
    first = encode(problem)[:, None]
    if count == 1:
        return first
    return torch.cat([first, best_fitting(problem, count - 1, SMALL_BANK * count**2)], 1)


def best_fitting(problem: Problem, count: int, size: int = LARGEST_BANK) -> Tensor:
    """The members of the bank whose images fit y best."""
    latents, images = bank(problem, size)
    if problem.operator.images is None and not isinstance(problem.operator, Modulo):
        measured = problem.forward(images)
        misfits = (torch.cdist(flat(part.y), measured) for part in problem.split(1024))
        return latents[torch.cat([misfit.topk(count, largest=False).indices for misfit in misfits])]
    directions = normalize(images.flatten(1))
    return latents[torch.stack([_best(one, images, directions, count) for one in problem.split(1)])]


def _best(one: Problem, images: Tensor, directions: Tensor, count: int) -> Tensor:
    """For one image with its own operator. Mostly, only members like Tᵀy are worth measuring."""
    likeness = (directions @ one.adjoint(flat(one.y)).flatten()).nan_to_num()
    tried = len(images) if one.operator.many_minima else min(SHORTLIST, len(images))
    members = likeness.topk(tried).indices
    misfit = one.take(torch.zeros_like(members)).residual(images[members]).norm(dim=1)
    return members[misfit.topk(count, largest=False).indices]


def bank(problem: Problem, size: int = LARGEST_BANK) -> tuple[Tensor, Tensor]:
    """Draws of z, and G(z) for each."""
    size = min(size, LARGEST_BANK, max(64, BANK_VALUES // math.prod(problem.prior.image_shape)))
    return _bank(problem.prior, problem.seed, size, problem.prior.device)


@lru_cache(maxsize=2)
def _bank(prior: Prior, seed: int, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    latents = BANK_DEVIATION * _draw(prior, seed, size)
    return latents, generate(prior, latents)


def _draw(prior: Prior, seed: int, count: int) -> Tensor:
    return torch.randn(count, prior.latent_dim, generator=stream("starts", seed)).to(prior.device)
