"""A first z from the prior's encoder, and whether an operator allows one."""

import torch
from torch import Tensor
from torch.linalg import vecdot

from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import by_row
from ganprior.search.gain import gain, typical_images

TURNS = 2
TRIALS = 4
# Random matrices, masks and blurs overshoot by up to about 2, and a matrix of 0 and 1 by 3 to 20.
MOST_OVERSHOOT = 2.5
# In deviations of z. Measurements on a wild scale would send the encoder anywhere.
FARTHEST = 4


def encode(problem: Problem) -> Tensor:
    """From the mean image, by turns: add a filtered back-projection of r, and encode. (B, k)."""
    prior, gains = problem.prior, gain(problem)
    encoder = prior.encoder
    assert encoder is not None

    def one_pass(rows: Tensor) -> tuple[Tensor]:
        part, x = problem.take(rows), prior.gaussian.mean.expand(len(rows), -1, -1, -1)
        z = encoder(x + _back_projection(part, part.residual(x), gains[rows]))
        for _ in range(TURNS - 1):
            x = prior(z)
            z = encoder(x + _back_projection(part, part.residual(x), gains[rows]))
        return (z.nan_to_num().clamp(-FARTHEST, FARTHEST),)

    return in_passes(one_pass, len(problem), prior)[0]


def encodable(problem: Problem) -> Tensor:
    """For each row, whether T is linear, and so even that a back-projection does not overshoot."""
    prior, operators = problem.prior, problem.operator.images or 1
    if prior.encoder is None or not problem.is_linear():
        return torch.zeros_like(problem.lam, dtype=torch.bool)
    differences, gains = typical_images(prior)[:TRIALS] - prior.gaussian.mean, gain(problem)

    def one_pass(trials: Tensor) -> tuple[Tensor, Tensor]:
        part = problem.take(trials // TRIALS)
        measured = part.forward(differences[trials % TRIALS])
        echo = part.forward(_back_projection(part, measured, gains[trials // TRIALS]))
        return vecdot(echo, echo), vecdot(echo, measured)

    energy, agreement = (
        each.view(-1, TRIALS).sum(1) for each in in_passes(one_pass, operators * TRIALS, prior)
    )
    return (energy < MOST_OVERSHOOT * agreement).expand(len(problem))


def _back_projection(problem: Problem, residual: Tensor, gains: Tensor) -> Tensor:
    """Tᵀr as an estimate of what x lacks, less the noise that so few measurements leave in it."""
    pull = problem.adjoint(residual)
    noise = residual.norm(dim=1) / (gains * problem.measurement_count()).sqrt()
    return problem.prior.gaussian.wiener(pull / by_row(gains, pull), noise + 1e-6)
