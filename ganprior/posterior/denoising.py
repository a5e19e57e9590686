"""The denoiser's divergence, and with it, the removal of white noise of an unknown level."""

from typing import NamedTuple

import torch
from torch import Tensor

from ganprior.posterior.model import Posterior
from ganprior.posterior.saved_noise import noise_in
from ganprior.runtime.rows import mean_square, numbers_of

# Our denoisers are trained down to this.
LOWEST_SIGMA = 0.002
# The finite difference for the denoiser's divergence, as a share of σ.
DIFFERENCE = 0.1
# The level has settled once a round changes it by less than this share, or by far less where the
# divergence is large, since each round then goes only a small part of the way.
SETTLED, MOST_ROUNDS = 0.2, 8


class Restored(NamedTuple):
    """On flat rows: the images, (B, n), and the noise's deviation s, (B, 1)."""

    x: Tensor
    noise: Tensor


def remove_white_noise(posterior: Posterior) -> Restored:
    """D(y, s), where s² = ‖y − D‖² / (n − div D), as it is for a posterior mean (Stein 1981)."""
    y = posterior.problem.y.flatten(1)
    noise = posterior.within_limits(noise_in(posterior.problem.y).view(-1, 1))
    rows = torch.arange(len(y), device=y.device)
    for turn in range(MOST_ROUNDS):
        part, sigma = posterior.take(rows), noise[rows].clamp(min=LOWEST_SIGMA)
        x, divergence = with_divergence(part, y[rows], sigma, turn)
        noise[rows] = part.within_limits((mean_square(y[rows] - x) / (1 - divergence)).sqrt())
        change = noise[rows].clamp(min=LOWEST_SIGMA) / sigma - 1
        rows = rows[numbers_of(change.abs() > SETTLED * (1 - divergence) ** 4)]
        if len(rows) == 0:
            break
    return Restored(posterior.denoise(y, noise.clamp(min=LOWEST_SIGMA)), noise)


def with_divergence(
    posterior: Posterior, noisy: Tensor, sigma: Tensor, turn: int, rows: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """D(noisy), and its mean derivative along random signs (Ramani, Blu and Unser 2008).

    Args:
        rows: The numbers of those whose derivative is wanted. By default, all.
    """
    every = torch.arange(len(noisy), device=noisy.device)
    rows = every if rows is None else rows
    shift = DIFFERENCE * sigma[rows] * posterior.noise(noisy, "slope", turn)[rows].sign()
    both, inputs = torch.cat([every, rows]), torch.cat([noisy, noisy[rows] + shift])
    x, moved = (
        posterior.take(both).denoise(inputs, sigma[both], turn % 2).tensor_split([len(noisy)])
    )
    divergence = ((moved - x[rows]) * shift).mean(1, keepdim=True) / mean_square(shift)
    return x, divergence.clamp(1e-4, 0.95)
