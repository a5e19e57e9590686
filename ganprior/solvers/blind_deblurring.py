"""`auto`'s estimate of an unknown blur kernel k, by its marginal likelihood (Levin et al. 2011).

The likeliest pair of k and x is a blurred x and no blur, so x has to be integrated out. A chain
adds noise of deviation σ to its image and denoises that to μ. Given the noisy image, x is about
N(μ, S), so at each frequency, with s the measurements' noise,

    y ~ N(Kμ, V),  V = |K|²S + s².

Each turn takes one step of Fisher scoring on that likelihood, and moves the image towards y.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import fft2, fftfreq, fftn, ifft2
from torch.nn.functional import avg_pool2d, pad

from ganprior.errors import InputError
from ganprior.operators import BlindBlur, blind_blur, blur
from ganprior.posterior.annealing import DataStep
from ganprior.posterior.model import Posterior
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row, differentiate
from ganprior.solvers.blind_kernel import (
    SMALLEST_IMAGE,
    detailed_crop,
    kernel_from_edges,
    roughness_at,
    trimmed,
)
from ganprior.solvers.solver import search_mode


class Plan(NamedTuple):
    """Pairs of σ and its number of turns, how many of the last kernels are averaged, and `blur`'s
    border. A high σ moves k fast, and a low one settles it."""

    stages: tuple[tuple[float, int], ...]
    averaged: int
    border: str = "repeat"


# These constants were chosen on validation digits, faces and photographs, under simulated shakes.
FROM_GENERATOR = Plan(((0.15, 3), (0.07, 5), (0.04, 16)), 8)
FROM_NOTHING = Plan(((0.3, 8), (0.15, 16), (0.07, 12), (0.04, 12)), 6)
# It earns 1 dB over the kernel from the edges.
FROM_EDGES = Plan(((0.07, 4), (0.04, 6)), 3, "valid")
# S, over the Gaussian model's error: about what a denoiser leaves of that.
ERROR_SHARE = 0.4
# The prior on k is Π (kᵢ + FAINT_TAP)^−SPARSITY, since most taps of a blur are zero. It earns
# 0.6 dB on digits. The first few turns go without it, so that no tap is lost too early.
SPARSITY, FAINT_TAP, FREE_TURNS = 4, 0.01, 3
# S is measured on draws of at least so many pixels in all.
SPECTRUM_PIXELS = 2**15
# Where s starts, and the least that it can be: about that of rounding to 8 bits.
FIRST_NOISE, LEAST_NOISE = 0.01, 0.001


def estimate_blur(posterior: Posterior, operator: BlindBlur, outline: Tensor) -> Tensor:
    """Each image's k, (B, size, size). `outline` is the generator's estimate, if there is one."""
    y, prior, size = posterior.problem.y, posterior.sources[0].prior, operator.size
    if size > min(y.shape[2:]):
        raise InputError(f"a kernel of {size} × {size} is larger than the image")
    if prior.generator is not None:
        return _likeliest(posterior, outline, FROM_GENERATOR)
    if posterior.is_local and min(y.shape[2:]) >= SMALLEST_IMAGE:
        return torch.stack([photograph_kernel(each, prior, size) for each in y])
    slight = _resized(y.new_full((len(y), 3, 3), 1 / 9), size)
    return _likeliest(replace(posterior, start=y.flatten(1)), slight, FROM_NOTHING)


@search_mode()
def photograph_kernel(y: Tensor, prior: Prior, size: int) -> Tensor:
    """k for one image, (C, H, W): from its edges, and then refined on its most detailed part."""
    found = kernel_from_edges(y.cpu(), size).to(y.device)
    if found.count_nonzero() == 1:
        return found
    kernel = _resized(found[None], min(size, max(trimmed(found).shape) + 2))
    part = detailed_crop(y, SMALLEST_IMAGE).mean(0)[None, None]
    scene = pad(part, [kernel.shape[1] // 2] * 4, mode="replicate")
    problem = Problem.of(part, blur(kernel, "valid"), prior, scene.shape[1:])
    posterior = Posterior.of(problem, prior, None)
    x, noise = scene.flatten(1).to(problem.device), problem.y.new_full((1, 1), FIRST_NOISE)
    for _ in range(2):  # From y as it is, the first turn would find no blur.
        x = DataStep(posterior, x, 10 * noise, noise).x
    kernel = _likeliest(replace(posterior, start=x), kernel.to(problem.device), FROM_EDGES)
    return _resized(kernel, size)[0].to(y.device)


def _likeliest(posterior: Posterior, kernel: Tensor, plan: Plan) -> Tensor:
    """From these kernels, and from the posterior's start as x."""
    x, y = posterior.start, posterior.problem.y
    constraints, noise = (
        blind_blur(kernel.shape[1]).to(y.device),
        x.new_full((len(x), 1), FIRST_NOISE),
    )
    kernels: list[Tensor] = []
    for level, turns in plan.stages:
        sigma = torch.full_like(noise, level)
        error = _error_spectrum(posterior, sigma)
        for turn in range(len(kernels), len(kernels) + turns):
            mean = posterior.denoise(x + sigma * posterior.noise(x, "kernel", turn), sigma, turn)
            likelihood = Likelihood(y, posterior.images(mean), error, noise, plan.border)
            kernel = likelihood.likelier_kernel(
                constraints, kernel, SPARSITY * (turn >= FREE_TURNS)
            )
            noise = posterior.within_limits(likelihood.likelier_noise(kernel))
            known = replace(posterior.problem, operator=blur(kernel, plan.border))
            x = DataStep(replace(posterior, problem=known), mean, sigma, noise).x
            kernels.append(kernel)
    return torch.stack(kernels[-plan.averaged :]).mean(0)


def _resized(kernels: Tensor, size: int) -> Tensor:
    """Padded or cut about their middle, and with a sum of 1."""
    kernels = pad(kernels, [(size - kernels.shape[-1]) // 2] * 4)
    return kernels / kernels.sum((1, 2), keepdim=True)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """p(y | k), for x ~ N(μ, S).

    Args:
        mean: μ, as images.
        error: S, (1, C, H, W), laid out as `_spectrum` is.
        noise: s, (B, 1).
    """

    y: Tensor
    mean: Tensor
    error: Tensor
    noise: Tensor
    border: str

    def terms(self, kernel: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """K, V, and the residual's power, at each frequency."""
        response = fft2(kernel[:, None], self.y.shape[2:])
        variance = _power(response) * self.error + by_row(self.noise, self.y).square()
        residual = self.y - blur(kernel, self.border)(self.mean)
        return response, variance, _power(_spectrum(residual))

    def cost(self, kernel: Tensor) -> Tensor:
        """−log p(y | k), up to a constant."""
        _, variance, power = self.terms(kernel)
        return (power / variance + variance.log()).sum((1, 2, 3)) / 2

    def information(self, kernel: Tensor) -> Tensor:
        """Fisher's, (B, taps, taps). Its entries depend on two taps' difference, or their sum."""
        (response, variance, _), (height, width) = self.terms(kernel), self.y.shape[2:]
        through_mean = _power_without_border(_centre(self.mean, self.y)) / variance
        through_variance = (self.error / variance).square()
        taps = torch.cartesian_prod(*[torch.arange(kernel.shape[1], device=kernel.device)] * 2)

        def matrix(spectrum: Tensor, offsets: Tensor) -> Tensor:
            lags = ifft2(spectrum.sum(1), norm="forward").real
            return lags[:, offsets[..., 0] % height, offsets[..., 1] % width].double()

        toeplitz = matrix(through_mean + through_variance * _power(response), taps[:, None] - taps)
        return toeplitz + matrix(through_variance * response.square(), taps[:, None] + taps)

    def likelier_kernel(self, operator: BlindBlur, kernel: Tensor, sparsity: float) -> Tensor:
        """One step of Fisher scoring, under the operator's constraints."""
        gradient = differentiate(self.cost, kernel)[1] + sparsity / (kernel + FAINT_TAP)
        information, taps = self.information(kernel), kernel.flatten(1).double()
        moments = (information @ taps[..., None])[..., 0] - gradient.flatten(1)
        found = operator.fit(information, moments, taps, torch.zeros_like(taps[:, :1])).float()
        found = (found / found.sum(1, keepdim=True)).view_as(kernel)
        return found.where(found.isfinite(), kernel)

    def likelier_noise(self, kernel: Tensor) -> Tensor:
        """s² ← s²·Σ(|R|²/V²) / Σ(1/V), which is 1 at the likeliest s (MacKay 1992)."""
        _, variance, power = self.terms(kernel)
        change = (power / variance.square()).sum((1, 2, 3)) / variance.reciprocal().sum((1, 2, 3))
        return (self.noise * change.sqrt()[:, None]).clamp(min=LEAST_NOISE)


def _error_spectrum(posterior: Posterior, sigma: Tensor) -> Tensor:
    one, y = posterior.take(torch.zeros_like(sigma[:1, 0]).long()), posterior.problem.y
    count = math.ceil(SPECTRUM_PIXELS / y[0, 0].numel()) + 1
    draws = torch.cat([one.images(one.draw(sigma[:1], "error", n)) for n in range(count)])
    power = _power(_spectrum(_centre(draws, y))).mean(0, keepdim=True)
    return ERROR_SHARE * avg_pool2d(pad(power, [1] * 4, mode="circular"), 3, 1)


def _spectrum(x: Tensor) -> Tensor:
    """Along the channels too, which parts brightness from colour."""
    return fftn(x, dim=(1, 2, 3), norm="ortho")


def _power(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()


def _power_without_border(x: Tensor) -> Tensor:
    """From x's differences, since the FFT would take the jump across the border for an edge."""
    roughness = roughness_at(*(fftfreq(side, device=x.device) for side in x.shape[2:]))
    steps = pad(x.diff(dim=2), (0, 0, 0, 1)), pad(x.diff(dim=3), (0, 1))
    power = _power(_spectrum(steps[0])) + _power(_spectrum(steps[1]))
    return power / roughness.where(roughness > 0, 1)


def _centre(x: Tensor, like: Tensor) -> Tensor:
    rim = (x.shape[2] - like.shape[2]) // 2
    return pad(x, [-rim] * 4)
