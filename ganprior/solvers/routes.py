"""Which of `auto`'s methods suits each image, and that method's mean and draws."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ganprior.operators import Identity, Quantise, Quantiser
from ganprior.posterior import annealing
from ganprior.posterior.brightness import with_likely_brightness
from ganprior.posterior.denoising import LOWEST_SIGMA, remove_white_noise
from ganprior.posterior.model import BROADEST, MARGIN, Linearisation, Posterior
from ganprior.posterior.noise_level import least_noise, likeliest_noise
from ganprior.posterior.plug_and_play import plug_and_play
from ganprior.posterior.redundancy import without_redundancy
from ganprior.posterior.repair import is_repairable, repair
from ganprior.posterior.vamp import is_incoherent, mixes_all_pixels, pass_messages
from ganprior.priors import Prior
from ganprior.solution import Solution
from ganprior.solvers.clean_data import with_faint_detail

# Averaged for the mean: two opposite pairs, or one if the problem is linear.
CHAINS, BRISK_CHAINS = 4, 2
# The σ at which chains leave from G(z). G splits a mixture well if one image is mostly blank, and
# noise would undo that: 1 dB. Otherwise its split is one of many, which chains must forget: 0.7 dB.
FIRST_SIGMA, FIRST_SIGMA_OF_SPARSE_PAIRS, FIRST_SIGMA_OF_PAIRS = 1.0, 0.35, 10.0
# Where every value has its own bin, G(z) is already near, and a chain from further off comes back
# with too much contrast: 0.6 dB on faces at three levels.
FIRST_SIGMA_IN_BINS = 0.3
# A prior for any size gets one pair, and less noise, which it could not undo: 0.9 dB at 3 levels.
LOCAL_CHAINS, LOCAL_FIRST_SIGMA = 2, 0.5
# It takes sharp strokes for more noise than this, before a quantiser, which costs them 4 dB.
MOST_LOCAL_NOISE = 0.05
# Chains mix badly against a bin's edge that is any sharper: 0.2 dB at five levels.
SOFTEST_EDGE = 0.015
# An estimate of the noise from y alone may be too low by this factor.
NOISE_MARGIN = 1.15
# Of conjugate gradients. The update earns 5 to 15 dB on digits that the generator draws badly.
REFITTING_STEPS = 32
# Fewer draws give a ragged deviation.
FEWEST_DRAWS = 8


class Estimate(NamedTuple):
    """On flat rows: the mean, (B, n), the noise's deviation, (B, 1), and draws, (B, S, n)."""

    x: Tensor
    noise: Tensor
    draws: Tensor


def draws_for(samples: int) -> int:
    return samples and max(samples, FEWEST_DRAWS)


def with_draws(solution: Solution, drawn: Tensor, samples: int, prior: Prior) -> Solution:
    """The first of these images, (B, S, ...), are its samples, and all give its deviation."""
    spread = (drawn - solution.x[:, None]).square().mean(1).sqrt()
    deviation = prior.tuning.deviation_scale * spread
    return replace(solution, samples=drawn[:, :samples], deviation=deviation)


def choose_routes(posterior: Posterior) -> dict[str, Tensor]:
    """Each method's name, and the rows that it suits."""
    operator, all_rows = posterior.problem.operator, torch.ones_like(posterior.problem.lam).bool()
    if isinstance(operator, Quantiser):
        return {"annealing": all_rows}
    if not posterior.is_local:
        if isinstance(operator, Identity) and posterior.is_easy:
            return {"denoising": all_rows}
        by_messages = is_incoherent(posterior)
        return {"message-passing": by_messages, "annealing": ~by_messages}
    if (repairable := is_repairable(posterior)).all():
        return {"repair": repairable}
    mixed = mixes_all_pixels(posterior)
    mixed = mixed & is_incoherent(posterior) if mixed.any() else mixed
    return {
        "repair": repairable,
        "message-passing": mixed & ~repairable,
        "plug-and-play": ~(repairable | mixed),
    }


def estimate(method: str, posterior: Posterior, draws: int, reach: float = 1) -> Estimate:
    """By the method of that name. Chains leave from `reach` times their usual σ."""
    pseudo_data, plan = None, annealing.SAMPLING
    if is_doubted := _lacks_a_part(posterior):
        posterior = _with_bounded_noise(posterior)
    first = torch.full_like(posterior.start[:, :1], 2 * reach * _first_sigma(posterior))
    match method:
        case "message-passing":
            x, noise, pseudo_data, first = pass_messages(posterior)
        case "denoising":
            x, noise = remove_white_noise(posterior)
            pseudo_data, first = posterior.problem.y.flatten(1), noise.clamp(min=LOWEST_SIGMA)
        case "plug-and-play":
            x, noise = plug_and_play(posterior)
        case "repair":
            x, noise = repair(posterior)
        case _:
            posterior = without_redundancy(posterior)
            x, noise = _anneal(posterior, reach)
    x = _refitted(posterior, x, noise) if is_doubted else x
    x, noise = with_faint_detail(posterior, x, noise)
    x = x if method == "repair" else with_likely_brightness(posterior, x)
    if not posterior.linear:  # A logarithm has no value at black.
        x = x.where(posterior.measure(x).isfinite().all(1, True), x.clamp(MARGIN, 1 - MARGIN))
    if not draws:
        return Estimate(x, noise, x[:, None][:, :0])
    if posterior.is_local and pseudo_data is None:  # Its denoiser could not find the mean again.
        posterior, plan = replace(posterior, start=x), annealing.SAMPLING_LOCALLY
        first = torch.full_like(first, LOCAL_FIRST_SIGMA)
    return Estimate(
        x, noise, annealing.run_chains(posterior, plan, draws, noise, first, pseudo_data)
    )


def _lacks_a_part(posterior: Posterior) -> bool:
    """Without its denoiser or its Gaussian model, a prior takes detail that it misses for noise."""
    (prior, _), *others = posterior.sources
    is_whole = prior.denoiser is not None and prior.gaussian is not None
    return posterior.is_plain and not (is_whole or others or posterior.is_local)


def _with_bounded_noise(posterior: Posterior) -> Posterior:
    """By the noise that the measurements show of themselves."""
    most = NOISE_MARGIN * likeliest_noise(Linearisation(posterior, posterior.start))
    return posterior.with_noise_between(torch.zeros_like(most), most.nan_to_num(torch.inf))


def _refitted(posterior: Posterior, x: Tensor, noise: Tensor) -> Tensor:
    """x, with a Gaussian update where it leaves much more of y than the noise."""
    jacobian, sigma = Linearisation(posterior, x), torch.full_like(noise, BROADEST)
    residual, least = jacobian.residual(), annealing.LOWEST_NOISE**2 * jacobian.gain
    is_loose = jacobian.mean(residual.square()).sqrt() > NOISE_MARGIN * noise
    covariance = posterior.covariance(sigma)
    step = jacobian.explain(covariance, noise.square() + least, residual, REFITTING_STEPS)
    return (x + step).clamp(0, 1).where(is_loose, x)


def _anneal(posterior: Posterior, reach: float) -> tuple[Tensor, Tensor]:
    """The mean of a few chains, and the noise's deviation, which one earlier chain finds."""
    if posterior.is_plain and posterior.gram and posterior.gram.is_spectrum:
        # Under a wide blur, inexact steps would drive a chain's estimate of the noise to 0.
        least = least_noise(Linearisation(posterior, posterior.start))
        posterior = posterior.with_noise_between(least, torch.full_like(least, torch.inf))
    noise, _, scouted = annealing.estimate_unknowns(posterior)
    plan, chains, assumed = annealing.AVERAGING, CHAINS, noise
    if isinstance(posterior.problem.operator, Quantiser):
        most = MOST_LOCAL_NOISE if posterior.is_local else None
        plan, assumed = annealing.AVERAGING_IN_BINS, noise.clamp(SOFTEST_EDGE, most)
    elif posterior.is_easy:
        is_sparse = posterior.sources[0].is_mostly_blank
        plan = annealing.AVERAGING_STROKES if is_sparse else annealing.AVERAGING_BRISKLY
        posterior, chains = replace(posterior, start=scouted), BRISK_CHAINS
    if posterior.is_local:
        plan, chains = annealing.AVERAGING_LOCALLY, LOCAL_CHAINS
    first = torch.full_like(noise, reach * _first_sigma_for_a_mean(posterior))
    return annealing.run_chains(posterior, plan, chains, assumed, first).mean(1), noise


def _first_sigma_for_a_mean(posterior: Posterior) -> float:
    if posterior.is_local:
        return LOCAL_FIRST_SIGMA
    has_generator = posterior.sources[0].prior.generator is not None
    if has_generator and isinstance(posterior.problem.operator, Quantise):
        return FIRST_SIGMA_IN_BINS
    return _first_sigma(posterior)


def _first_sigma(posterior: Posterior) -> float:
    if len(posterior.sources) == 1:
        return FIRST_SIGMA
    sparse = any(source.is_mostly_blank for source in posterior.sources)
    return FIRST_SIGMA_OF_SPARSE_PAIRS if sparse else FIRST_SIGMA_OF_PAIRS
