"""Annealed chains, for any operator: add noise, denoise, and move towards the measurements.

This is diffusion sampling with a Gaussian data step, after DiffPIR (Zhu et al. 2023). The step's
covariance comes from the prior's Gaussian model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

import torch
from torch import Tensor

from ganprior.objectives.likelihoods import log_normal_mass
from ganprior.operators import LinearParametric, Quantiser
from ganprior.posterior.model import SOLVE_STEPS, Covariance, Linearisation, Posterior
from ganprior.runtime.rows import flat

# Where the chain that estimates the noise begins. It need not forget G(z). It must forget the mean
# image, whose error would otherwise pass for noise: 3 dB on faces under `super-resolve`.
ESTIMATING_SIGMA, FORGETTING_SIGMA = 0.3, 1.0
# With α unknown, four chains in turn earn 0.9 dB over one. Each update of α is held back by this
# many times the residual.
BLIND_CHAINS, ALPHA_INERTIA = 4, 2
# Against the operator's gain. Below it, float32's rounding would pass for a measurement.
LOWEST_NOISE = 1e-4
# A residual beyond so many deviations is detail that the model has yet to accept. Counted in full,
# a few of them make clean pixels pass for noisy ones.
OUTLYING = 3
# The usual `slack` of an `Annealing`.
SLACK = 0.01


@dataclass(frozen=True)
class Annealing:
    """σ falls from a first value to `last`, evenly in its `root`th root (Karras et al. 2022).

    Args:
        keeps_noise: Whether a step keeps as much of the last one's noise as a true diffusion does.
            Fresh noise mixes faster, but the draws spread less.
        temperature: Scales the noise. Below 1 the draws spread less, and a few give a better mean.
        opposed: Whether chains come in pairs with opposite noise, which cancels in their mean.
        slack: The measurements are trusted no further than this share of σ. With none, the
            estimated noise can collapse at a high σ and not recover, which costs up to 7 dB.
        momentum: Extrapolates the estimates by this share of a step. Without it, draws spread less.
        averaged: Further steps at the last σ, whose estimates are averaged.
        solve_steps: Of conjugate gradients in each data step.
    """

    steps: int
    root: float
    keeps_noise: bool
    temperature: float = 1.0
    opposed: bool = True
    slack: float = SLACK
    last: float = 0.01
    momentum: float = 0.0
    averaged: int = 0
    solve_steps: int = SOLVE_STEPS

    def run(
        self,
        noisy: Tensor,
        first: Tensor,
        clean: Callable[[Tensor, Tensor], Tensor],
        noise: Callable[[int], Tensor],
    ) -> Tensor:
        """From images with noise of deviation `first`, by turns of `clean(noisy, σ)` and noise."""
        top, bottom = (end ** (1 / self.root) for end in (first, (first / 4).clamp(max=self.last)))
        shares = torch.arange(self.steps + self.averaged, device=first.device) / (self.steps - 1)
        sigmas = top.lerp(bottom, shares.clamp(max=1)[:, None, None]) ** self.root
        x = last = mean = clean(noisy, first)
        for step in range(1, len(sigmas)):
            kept = self.keeps_noise * (sigmas[step] / sigmas[step - 1]).square()
            fresh = self.temperature * sigmas[step] * (1 - kept).sqrt()
            noisy = x.lerp(last, -self.momentum).lerp(noisy, kept).addcmul(fresh, noise(step))
            x, last = clean(noisy, sigmas[step]), x
            mean = x if step < self.steps else mean.lerp(x, 1 / (step - self.steps + 2))
        return mean.clamp(0, 1)


# The lower temperature earns 0.3 dB on digits under `super-resolve`.
AVERAGING = Annealing(16, root=3, keeps_noise=False, temperature=0.8)
# A linear problem needs fewer steps. Momentum would earn validation faces 0.2 dB under `mri`, but
# cost up to 3 dB under a wide blur.
AVERAGING_BRISKLY = replace(AVERAGING, steps=10, root=8, temperature=0.9, last=0.02, solve_steps=5)
# Strokes on a blank ground can be recovered almost exactly, but only slowly: 1 dB under `mri`.
AVERAGING_STROKES = replace(AVERAGING_BRISKLY, steps=16, temperature=0.7)
# Within its bin every value is uncertain, so a mean needs many draws, and no fine steps: 0.2 dB.
AVERAGING_IN_BINS = Annealing(14, root=3, keeps_noise=False, last=0.05, averaged=10)
# A local denoiser has no outline to settle. On validation photographs, two such chains lose nothing
# against four of the above.
AVERAGING_LOCALLY = Annealing(6, root=3, keeps_noise=False, last=0.03, averaged=4)
SAMPLING = Annealing(12, root=5, keeps_noise=True, opposed=False, last=0.004, momentum=0.5)
SAMPLING_LOCALLY = replace(SAMPLING, steps=10, last=0.01)
ESTIMATING = Annealing(12, root=7, keeps_noise=True)
# With six steps, the noise is still too high in some images, which costs them 4 dB. With four
# of conjugate gradients it is far too low in a quarter of blurred faces, which costs as much.
ESTIMATING_BRISKLY = replace(ESTIMATING, steps=8, solve_steps=6)
# A wrong α must not be fitted exactly, or the images would only confirm it: 1.4 dB.
ESTIMATING_BLIND = replace(ESTIMATING, slack=0.3)


def run_chains(
    posterior: Posterior,
    plan: Annealing,
    chains: int,
    noise: Tensor,
    first: Tensor,
    noisy: Tensor | None = None,
) -> Tensor:
    """The ends of so many chains for each image, (B, chains, n).

    Args:
        noise: The measurements' deviation, (B, 1).
        first: The first σ, (B, 1).
        noisy: Images with that much noise, (B, n). By default, it is added to the start.
    """
    rows = torch.arange(len(noise), device=noise.device).repeat_interleave(chains)
    posterior, noise, first = posterior.take(rows), noise[rows], first[rows]
    turns = count()

    def draw(step: int) -> Tensor:
        return posterior.noise(posterior.start, "chain", step, count=chains, opposed=plan.opposed)

    def clean(noisy: Tensor, sigma: Tensor) -> Tensor:
        x = posterior.denoise(noisy, sigma, next(turns))
        return DataStep(posterior, x, sigma, noise, plan.slack, plan.solve_steps).x

    noisy = posterior.start + plan.temperature * first * draw(0) if noisy is None else noisy[rows]
    return plan.run(noisy, first, clean, draw).unflatten(0, (-1, chains))


def estimate_unknowns(
    posterior: Posterior, blind: LinearParametric | None = None, alpha: Tensor | None = None
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The noise's deviation, (B, 1), and a `blind` operator's α, by expectation-maximisation.

    One chain runs for each image, and each of its steps updates them. Its end is returned too.
    """
    x, jacobian = posterior.start, Linearisation(posterior, posterior.start)
    noise = jacobian.mean(jacobian.residual().square()).sqrt() / 3
    plan = ESTIMATING_BLIND if blind else ESTIMATING_BRISKLY if posterior.is_easy else ESTIMATING
    from_mean = posterior.is_easy and posterior.sources[0].prior.generator is None
    first = torch.full_like(noise, FORGETTING_SIGMA if from_mean else ESTIMATING_SIGMA)
    draws, updates = count(), count(1)

    def draw(_: int) -> Tensor:
        return posterior.noise(posterior.start, "scout", next(draws))

    def clean(noisy: Tensor, sigma: Tensor) -> Tensor:
        nonlocal posterior, noise, alpha
        x, problem = posterior.denoise(noisy, sigma), posterior.problem
        if blind and alpha is not None:
            alpha = blind.refine(posterior.images(x), problem.y, alpha, ALPHA_INERTIA)
            posterior = replace(posterior, problem=replace(problem, operator=blind.given(alpha)))
        step = DataStep(posterior, x, sigma, noise, plan.slack, plan.solve_steps)
        noise = posterior.within_limits(step.likelier_noise(next(updates)))
        return step.x

    for _ in range(BLIND_CHAINS if blind else 1):
        x = plan.run(x + first * draw(0), first, clean, draw)
    return noise, alpha, x


class DataStep:
    """x ← x + CJᵀK⁻¹r, with K = JCJᵀ + s²I: the Gaussian update of an image that was denoised at σ.

    Args:
        noise: The measurements' deviation s, (R, 1).
        slack: They are trusted no further than this share of σ.
        steps: Of conjugate gradients.
    """

    def __init__(
        self,
        posterior: Posterior,
        x: Tensor,
        sigma: Tensor,
        noise: Tensor,
        slack: float = SLACK,
        steps: int = SOLVE_STEPS,
    ) -> None:
        self.jacobian = jacobian = Linearisation(posterior, x)
        self.covariance, self.steps = posterior.covariance(sigma, x), steps
        self.assumed = noise.square() + jacobian.gain * (slack * sigma).square()
        if isinstance(posterior.problem.operator, Quantiser):
            residual, self.variance = _bins_as_gaussians(jacobian, self.covariance, self.assumed)
        else:
            residual, self.variance = jacobian.residual(), self.assumed
        self.weights = jacobian.solve(self.covariance, self.variance, residual, steps)
        self.x = x + self.covariance.times(jacobian.transposed(self.weights))

    def likelier_noise(self, *key: object) -> Tensor:
        """s² ← s²·‖K⁻¹r‖² / tr K⁻¹, which is 1 at the likeliest s (MacKay 1992)."""
        jacobian, probe = self.jacobian, self.jacobian.probe(*key)
        trace = probe * jacobian.solve(self.covariance, self.variance, probe, self.steps)
        squares = self.weights.square()
        squares = squares.minimum(OUTLYING**2 * jacobian.mean(squares))
        change = jacobian.mean(squares) / jacobian.mean(trace)
        return (self.assumed * change).sqrt().maximum(LOWEST_NOISE * jacobian.gain.sqrt())


def _bins_as_gaussians(
    jacobian: Linearisation, covariance: Covariance, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """The residuals and variances that move an estimate as a quantiser's bins would (Minka 2001).

    Args:
        noise: The variance of the noise before the rounding, (R, 1).
    """
    problem, probe = jacobian.posterior.problem, jacobian.probe()
    assert isinstance(problem.operator, Quantiser)
    spread = jacobian.times(covariance.times(jacobian.transposed(probe)))
    error_variance = jacobian.mean(probe * spread)
    deviation = (error_variance + noise).sqrt()
    edges = (flat(edge.expand_as(problem.y)) for edge in problem.operator.bin_of(problem.y))
    low, high = ((edge - jacobian.measured) / deviation for edge in edges)
    # The first two derivatives of the log of the bin's mass, from the density at its edges.
    mass = log_normal_mass(low, high) + math.log(math.tau) / 2
    at_low, at_high = ((-edge.square() / 2 - mass).clamp(-30, 4).exp() for edge in (low, high))
    slope = at_low - at_high
    curvature = (high * at_high - low * at_low + slope.square()).clamp(1e-4, 1)
    variance = deviation.square() / curvature - error_variance
    return deviation * slope / curvature, variance.maximum(noise)
