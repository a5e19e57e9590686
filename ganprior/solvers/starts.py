"""Where a search over z starts: (problem, prior, count) → latents, (B, count, k).

A start depends on the seed and on its own image's measurements, never on another image.
"""

import math
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import normalize

from ganprior.operators import Function, Modulo, Weighted
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import by_row, flat, mean_square
from ganprior.runtime.seeds import stream

# The bank has as many members as fill 16 MB, within these bounds.
BANK_VALUES, SMALLEST_BANK, LARGEST_BANK = 2**22, 64, 4096
# Beside the encoder's start, the bank has this many members times the square of the starts.
BANK_BESIDE_ENCODER = 32
# Under an image's own operator, measuring the whole bank would take longer than the search.
SHORTLIST = 384
# Draws from the centre of N(0, I) lie in wider basins than those from its shell.
BANK_DEVIATION = 0.8
# Generated images on which an operator's gain is measured, and those on which its overshoot is.
GAIN_IMAGES, TRIALS = 16, 4
# Random matrices, masks and blurs overshoot by up to about 2, and a matrix of 0 and 1 by 3 to 20.
MOST_OVERSHOOT = 2.5
# In deviations of z. Measurements on a wild scale would send the encoder anywhere.
FARTHEST = 4
# The correlation of two slopes is about 0 across a fold, and 0.67 or more under Ax + sin(Ax).
LIKE_SLOPES = 0.3
# No real image's measurements are so many times beyond those of all generated ones.
WRONG_SCALE = 12


def zero(problem: Problem, prior: Prior, count: int) -> Tensor:
    """z = 0, and after it random draws, since a second start there would repeat the first."""
    return random(problem, prior, count) * (torch.arange(count, device=problem.device) > 0)[:, None]


def random(problem: Problem, prior: Prior, count: int) -> Tensor:
    """z ~ N(0, I), the same for every image."""
    return _draw(prior, problem.seed, count, problem.device).expand(len(problem), -1, -1)


def from_bank(problem: Problem, prior: Prior, count: int, size: int = LARGEST_BANK) -> Tensor:
    """The members of a bank of random latents whose images fit y best."""
    latents, images = bank(problem, prior, size, count)
    if problem.operator.images is None and not isinstance(problem.operator, Modulo):
        distances = torch.cdist(flat(problem.y), problem.forward(images))
        return latents[distances.topk(count, largest=False).indices]
    directions = normalize(images.flatten(1))
    tried = len(images) if problem.operator.many_minima else min(max(SHORTLIST, count), len(images))

    def best_for(row: Tensor) -> Tensor:
        """Mostly, only members like Tᵀy are worth measuring."""
        one = problem.take(row)
        members = (directions @ one.adjoint(flat(one.y)).flatten()).nan_to_num().topk(tried).indices
        distances = one.take(torch.zeros_like(members)).residual(images[members]).norm(dim=1)
        return members[distances.topk(count, largest=False).indices]

    rows = torch.arange(len(problem), device=problem.device).split(1)
    return latents[torch.stack(list(map(best_for, rows)))]


def from_encoder(problem: Problem, prior: Prior, count: int) -> Tensor:
    """z ← E(x + Tᵀr, filtered), from the mean image and again from G(z). Then the bank's best."""
    encoder, gains = prior.part("encoder"), gain(problem, prior)

    def encode(rows: Tensor) -> tuple[Tensor]:
        part = problem.take(rows)

        def turn(x: Tensor) -> Tensor:
            return encoder(x + _back_projection(part, prior, part.residual(x), gains[rows]))

        z = turn(prior(turn(prior.part("gaussian").mean.expand(len(rows), -1, -1, -1))))
        return (z.nan_to_num().clamp(-FARTHEST, FARTHEST),)

    first = in_passes(encode, problem.y, problem.shape)[0][:, None]
    if count == 1:
        return first
    others = from_bank(problem, prior, count - 1, BANK_BESIDE_ENCODER * count**2)
    return torch.cat([first, others], 1)


STARTS = {"encoder": from_encoder, "bank": from_bank, "random": random, "zero": zero}


def is_folded(problem: Problem) -> bool:
    """Whether T's slopes at one image say little of those at another, as under |·| or a square.

    A search then has many minima. Operators that differ between images are not judged, since the
    search is one for all rows.
    """
    if isinstance(problem.operator, Weighted):
        problem = replace(problem, operator=problem.operator.inner)
    if not (isinstance(problem.operator, Function) and problem.operator.is_shared):
        return False
    draws = torch.rand(3, *problem.shape, generator=stream("folds")).to(problem.device)
    points = draws[:2] / 2 + 0.25
    slopes = normalize(problem.forward(points + (draws[2] - 0.5) / 50) - problem.forward(points))
    return bool(vecdot(*slopes).abs() < LIKE_SLOPES and slopes.any())


def can_encode(problem: Problem, prior: Prior) -> Tensor:
    """For each row, whether T is linear, and so even that a back-projection does not overshoot."""
    if prior.encoder is None or prior.gaussian is None or not problem.is_linear():
        return torch.zeros_like(problem.lam, dtype=torch.bool)
    differences = _typical_images(prior, problem.device)[:TRIALS] - prior.gaussian.mean
    gains = gain(problem, prior)

    def overshoot(trials: Tensor) -> tuple[Tensor, Tensor]:
        part = problem.take(trials // TRIALS)
        measured = part.forward(differences[trials % TRIALS])
        again = part.forward(_back_projection(part, prior, measured, gains[trials // TRIALS]))
        return vecdot(again, again), vecdot(again, measured)

    trials = gains.new_empty((problem.operator.images or 1) * TRIALS)
    energy, agreement = (
        each.view(-1, TRIALS).sum(1) for each in in_passes(overshoot, trials, problem.shape)
    )
    return (energy < MOST_OVERSHOOT * agreement).expand(len(problem))


def gain(problem: Problem, prior: Prior) -> Tensor:
    """‖T(a) − T(b)‖² / ‖a − b‖² over pairs of generated images, for each row.

    This sets step sizes. 1/‖A‖² would be far too cautious: no two images differ along A's
    strongest direction.
    """
    images = _typical_images(prior, problem.device)

    def variance(rows: Tensor) -> tuple[Tensor]:
        part = problem.take(rows)
        measured = torch.stack([part.forward(x.expand(len(rows), *x.shape)) for x in images])
        return (measured.var(0).sum(1),)

    if problem.operator.images:
        (spread,) = in_passes(variance, problem.y, problem.shape, pad=False)
    else:
        spread = problem.forward(images)[:, None].var(0).sum(1)
    return (spread / images.var(0).sum()).clamp(min=1e-20).expand(len(problem))


def is_out_of_scale(problem: Problem, prior: Prior) -> Tensor:
    """For each row, whether y is far larger or smaller than generated images give, as if by 255."""
    images = _typical_images(prior, problem.device)

    def judge(rows: Tensor) -> tuple[Tensor]:
        part = problem.take(rows)
        shape = part.operator.images or 1, *problem.shape
        black = part.forward(images.new_zeros(shape))
        usual = torch.stack([mean_square(part.forward(x.expand(shape)) - black) for x in images])
        squares = (flat(part.y) - black).square()
        # By a rank, so that outliers do not count, nor black or unobserved entries.
        most = squares.where(squares > 0, torch.nan).nanquantile(0.9, 1, keepdim=True)
        # Under a mask, some images may show nothing, and then a faint y means nothing.
        always_seen = usual.amin(0) > usual.mean(0) / WRONG_SCALE
        faint = always_seen & (WRONG_SCALE**2 * squares.mean(1, keepdim=True) < usual.amin(0))
        return ((faint | (most > WRONG_SCALE**2 * usual.amax(0)))[:, 0],)

    return in_passes(judge, problem.y, problem.shape, pad=False)[0]


def bank(
    problem: Problem, prior: Prior, size: int = LARGEST_BANK, least: int = 1
) -> tuple[Tensor, Tensor]:
    """Draws of z, and G(z) for each."""
    fitting = max(SMALLEST_BANK, BANK_VALUES // max(math.prod(problem.shape), prior.latent_dim))
    return _bank(prior, problem.seed, max(least, min(size, LARGEST_BANK, fitting)), problem.device)


def _back_projection(problem: Problem, prior: Prior, residual: Tensor, gains: Tensor) -> Tensor:
    """Tᵀr as an estimate of what x lacks, less the noise that so few measurements leave in it."""
    correction = problem.adjoint(residual)
    noise = residual.norm(dim=1) / (gains * problem.measurement_count()).sqrt()
    return prior.part("gaussian").wiener(correction / by_row(gains, correction), noise + 1e-6)


@lru_cache(maxsize=2)
def _bank(prior: Prior, seed: int, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    latents = BANK_DEVIATION * _draw(prior, seed, size, device)
    return latents, prior.generate(latents)


@lru_cache(maxsize=4)
def _typical_images(prior: Prior, device: torch.device) -> Tensor:
    z = torch.randn(GAIN_IMAGES, prior.latent_dim, generator=stream("gain"))
    return prior.generate(z.to(device))


def _draw(prior: Prior, seed: int, count: int, device: torch.device) -> Tensor:
    return torch.randn(count, prior.latent_dim, generator=stream("starts", seed)).to(device)
