"""The papers that take a denoiser D as the prior: DPIR, DiffPIR and DPS.

The samplers are written for x + σ·noise, with images on [0, 1]. The papers' xₜ is √ᾱ·(2x − 1), and
their √((1 − ᾱ)/ᾱ) is 2σ.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from ganprior.errors import InputError, NotApplicable, require_positive, unknown_name
from ganprior.posterior.model import MARGIN, WIENER_SIGMA, images_from, precision_of
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import by_row, checked_images, differentiate, pull_back
from ganprior.runtime.seeds import stream
from ganprior.solution import Solution
from ganprior.solvers.auto import Auto
from ganprior.solvers.proximal import proximal_step
from ganprior.solvers.solver import LINEAR, Solver, conclude

type Denoise = Callable[[Tensor, Tensor], Tensor]

# The authors of DPIR and DiffPIR assume this much noise in a clean y.
LEAST_NOISE = 1e-3
# DPIR's first σ is the authors'. Its ρ assumes at least this much noise, as deepinv's does.
FIRST_SIGMA, LEAST_NOISE_IN_RIDGE = 49 / 255, 0.01
GUIDANCES = "paper", "norm", "annealed"


@dataclass(frozen=True, kw_only=True)
class DenoiserSolver(Solver):
    """A fixed number of steps, each with one pass of the denoiser.

    Args:
        noise_level: The deviation s of the noise in y. By default, `auto` estimates each image's.
    """

    needs: tuple[str, ...] = ("denoiser", *LINEAR)
    steps: int
    noise_level: float | None = None

    def __post_init__(self) -> None:
        if type(self.steps) is not int or self.steps < 2:
            raise InputError(f"steps must be a whole number above 1, not {self.steps!r}")
        if torch.is_tensor(self.noise_level) or self.noise_level not in (None, 0):
            require_positive(noise_level=self.noise_level)

    @abstractmethod
    def iterate(self, problem: Problem, prior: Prior) -> tuple[Tensor, Tensor | None]:
        """x, and the noise level that it assumed."""

    def run(self, problem: Problem, prior: Prior) -> Solution:
        x, noise = self.iterate(problem, prior)
        solution = conclude(problem, x, type(self).__name__.lower())
        return replace(solution, noise=noise, steps=solution.steps + self.steps)

    def assumed_noise(self, problem: Problem, prior: Prior) -> Tensor:
        """s, (B,)."""
        if self.noise_level is not None:
            return torch.full_like(problem.lam, max(self.noise_level, LEAST_NOISE))
        noise = Auto()(problem, prior).noise
        assert noise is not None
        return noise.nan_to_num().clamp(min=LEAST_NOISE)


@dataclass(frozen=True, kw_only=True)
class DPIR(DenoiserSolver):
    """x ← D(argmin ‖y − Tv‖² + ρ‖v − x‖², σ), with ρ = λs²/σ², from Tᵀy (Zhang et al. 2021).

    This is half-quadratic splitting. σ falls logarithmically from 49/255 to s.
    """

    lam: float | Tensor | None = 0.23
    steps: int = 8

    def iterate(self, problem: Problem, prior: Prior) -> tuple[Tensor, Tensor]:
        noise, data_step = self.assumed_noise(problem, prior), proximal_step(problem, self.steps)
        weight = problem.lam * noise.clamp(min=LEAST_NOISE_IN_RIDGE).square()
        x = problem.operator.adjoint(problem.y, problem.shape)
        for step in range(self.steps):
            sigma = FIRST_SIGMA * (noise / FIRST_SIGMA) ** (step / (self.steps - 1))
            x = _denoised(prior.part("denoiser"), data_step(x, weight / sigma.square()), sigma)
        return x, noise


@dataclass(frozen=True, kw_only=True)
class Sampler(DenoiserSolver):
    """It starts from so much noise that the best denoiser is nearly linear.

    Args:
        gaussian_above: Above this σ, the prior's Gaussian model, if any, stands in for D. That
            spares DiffPIR a fifth of its passes, and DPS over two fifths.
    """

    gaussian_above: float = WIENER_SIGMA

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.gaussian_above, int | float) and self.gaussian_above >= 0):
            raise InputError(f"gaussian_above must be 0 or more, not {self.gaussian_above!r}")

    def denoiser_at(self, sigma: float, problem: Problem, prior: Prior) -> Denoise:
        if sigma > self.gaussian_above and prior.gaussian is not None:
            return prior.gaussian_for(problem.shape, problem.device).denoise
        return prior.part("denoiser")


@dataclass(frozen=True, kw_only=True)
class DiffPIR(Sampler):
    """x̂ = argmin ‖y − Tv‖² + ρ‖v − D(x, σ)‖², and x ← x̂ + σ'·noise (Zhu et al. 2023).

    ρ = λs²/(2σ)². The steps crowd quadratically towards the last σ.

    Args:
        zeta: ζ, the share of the noise's variance that is fresh. The rest is (x − x̂)/σ.
    """

    lam: float | Tensor | None = 7.0
    steps: int = 100
    zeta: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.zeta, int | float) and 0 <= self.zeta <= 1):
            raise InputError(f"zeta must be 0 to 1, not {self.zeta!r}")

    def iterate(self, problem: Problem, prior: Prior) -> tuple[Tensor, Tensor]:
        noise, data_step = self.assumed_noise(problem, prior), proximal_step(problem, self.steps)
        times = (1 - math.sqrt(step / (self.steps - 1)) for step in range(self.steps))
        # The authors' times are those of a model with 1,000 steps.
        sigmas = [_sigma_at(max(1, math.ceil(1000 * time)) / 1000) for time in times]
        draw = _white_noise(problem)
        x = problem.operator.adjoint(problem.y, problem.shape) + sigmas[0] * draw()
        for sigma, after in pairwise(sigmas):
            denoiser = self.denoiser_at(sigma, problem, prior)
            denoised = _denoised(denoiser, x, torch.full_like(noise, sigma))
            clean = data_step(denoised, problem.lam * (noise / (2 * sigma)).square())
            x = clean.lerp(x, math.sqrt(1 - self.zeta) * after / sigma)
            x += math.sqrt(self.zeta) * after * draw()
        return x, noise


@dataclass(frozen=True, kw_only=True)
class DPS(Sampler):
    """xₜ₋₁ = DDPM's step from xₜ, less λ∇‖y − T(D(xₜ))‖ (Chung et al. 2023). T may be nonlinear.

    Args:
        guidance: `paper` is as above. `norm` adds that gradient to the score, so that it shrinks
            with the step. `annealed` does so for ‖r‖²/2(s² + σ²), and only it reads s.
            These two are deepinv's.
    """

    lam: float | Tensor | None = 0.3
    needs: tuple[str, ...] = ("denoiser", "known", "single")
    steps: int = 1000
    guidance: str = "paper"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.guidance not in GUIDANCES:
            raise unknown_name("guidance", self.guidance, GUIDANCES)

    def iterate(self, problem: Problem, prior: Prior) -> tuple[Tensor, Tensor | None]:
        noise = self.assumed_noise(problem, prior) if self.guidance == "annealed" else None
        sigmas = [_sigma_at(1 - step / (self.steps - 1)) for step in range(self.steps)]
        draw, margin = _white_noise(problem), 0 if problem.is_linear() else MARGIN
        x = (0.5 + sigmas[0] * draw()).expand(len(problem), *problem.shape)
        for sigma, after in pairwise(sigmas):
            denoiser = self.denoiser_at(sigma, problem, prior)
            denoised, distance, gradient = _misfit_gradient(problem, denoiser, x, sigma, margin)
            rate = problem.lam * (sigma**2 - after**2)
            if self.guidance == "paper":
                rate = problem.lam * math.hypot(1, 2 * sigma) * math.hypot(1, 2 * after) / 2
            elif noise is not None:
                rate = rate * distance / (noise.square() + sigma**2)
            kept = (after / sigma) ** 2
            x = denoised.lerp(x, kept) - by_row(rate, x) * gradient
            x += after * math.sqrt(1 - kept) * draw()
        return x, noise


def _sigma_at(time: float) -> float:
    """From 0 at time 0 to 76 at time 1, under DDPM's linear β (Song et al. 2021)."""
    return math.sqrt(math.expm1(0.1 * time + (20 - 0.1) / 2 * time**2)) / 2


def _white_noise(problem: Problem) -> Callable[[], Tensor]:
    """Each draw serves every image, so that none depends on its place in the batch."""
    draws = stream("diffusion", problem.seed)
    return lambda: torch.randn(problem.shape, generator=draws).to(problem.device, non_blocking=True)


def _denoised(denoiser: Denoise, x: Tensor, sigma: Tensor) -> Tensor:
    return images_from("the denoiser", denoiser, x, sigma, like=x).clamp(0, 1)


def _misfit_gradient(
    problem: Problem, denoiser: Denoise, x: Tensor, sigma: float, margin: float
) -> tuple[Tensor, ...]:
    """D(x, σ), then ‖y − T(D(x, σ))‖ and its gradient. T sees images `margin` inside [0, 1]."""

    def one_pass(rows: Tensor) -> tuple[Tensor, ...]:
        noisy, part = x[rows].requires_grad_(), problem.take(rows)
        try:
            with torch.enable_grad(), precision_of(denoiser, x.device.type):
                output = denoiser(noisy, torch.full_like(part.lam, sigma))
        except RuntimeError as error:
            if "requires grad" not in str(error):  # As NumPy's conversion says.
                raise
            output = None
        if not (isinstance(output, Tensor) and output.requires_grad):
            raise NotApplicable("this solver needs a denoiser with a gradient")
        denoised = checked_images("the denoiser", output, noisy)
        distance, slope = differentiate(
            lambda v: part.residual(v.clamp(margin, 1 - margin)).norm(dim=1), denoised
        )
        return denoised.clamp(0, 1), distance, pull_back(output, noisy, slope)

    return in_passes(one_pass, x, x.shape[1:], pad=False)
