"""The default solver: the generator finds the image's outline, and the denoiser its detail."""

import math
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from ganprior.errors import InputError, NotApplicable, unknown_name
from ganprior.objectives.likelihoods import require_counts
from ganprior.operators import (
    FourierMagnitude,
    Identity,
    LinearParametric,
    Mask,
    Parametric,
    Quantiser,
)
from ganprior.posterior.conditioning import factorised_values
from ganprior.posterior.outliers import find_outliers
from ganprior.posterior.saved_noise import unclipped
from ganprior.posterior.sharpening import sharpen
from ganprior.priors import LocalDenoiser, Prior
from ganprior.problem import Problem
from ganprior.runtime.batching import batches
from ganprior.runtime.rows import flat, numbers_of
from ganprior.solution import Solution, Status
from ganprior.solvers import noise_models
from ganprior.solvers.latent import GeneratorSolver, Map
from ganprior.solvers.levelling import Levelled, level_brightness, with_measured_brightness
from ganprior.solvers.phase_retrieval import retrieve
from ganprior.solvers.plain_form import in_plain_form
from ganprior.solvers.refinement import refine
from ganprior.solvers.routes import CHAINS, draws_for
from ganprior.solvers.solver import conclude

NOISES = "gaussian", "poisson", "impulse"
# More would fill the memory.
MOST_SAMPLES = 1000


@dataclass(frozen=True, kw_only=True)
class Auto(GeneratorSolver):
    """x ≈ E[x | y], under whichever parts the prior has, with no λ and no noise level.

    1. With a generator, `map` does the non-convex part. The fields of its search are this solver's.
    2. `refine` finds the detail, by the denoiser or else the Gaussian model, and checks it.
    3. If the noise is not Gaussian, the measurements are weighted, and both steps run again.

    Args:
        samples: How many plausible images to draw beside x. Any number adds the uncertainty.
        sharpness: From 0, the posterior mean, to 1, a realistic image that is a little less exact.
        noise: `gaussian`, which still notices outliers; `impulse`, which looks harder for them; or
            `poisson`, if y holds counts and T gives their means.
        least_noise: It assumes at least this much, for errors that do not look white.
    """

    needs: tuple[str, ...] = ()
    samples: int = 0
    sharpness: float = 0.0
    noise: str = "gaussian"
    least_noise: float = 0.0

    def __post_init__(self) -> None:
        if self.noise not in NOISES:
            raise unknown_name("noise model", self.noise, NOISES)
        if type(self.samples) is not int or not 0 <= self.samples <= MOST_SAMPLES:
            raise InputError(f"samples must be 0 to {MOST_SAMPLES}, not {self.samples!r}")
        if not (isinstance(self.sharpness, int | float) and 0 <= self.sharpness <= 1):
            raise InputError(f"sharpness must be 0 to 1, not {self.sharpness!r}")

    def require(self, problem: Problem, prior: Prior) -> None:
        super().require(problem, prior)
        if self.sharpness and prior.sharpener is None:
            raise NotApplicable("sharpness needs one prior with a sharpener; see sharpener.steps")

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        chains = 3 * max(CHAINS, draws_for(self.samples)) * math.prod(problem.shape)
        return max(chains, factorised_values(problem), super().values_per_image(problem, prior))

    def run(self, problem: Problem, prior: Prior) -> Solution:
        mean = self._mean(problem, prior)
        return sharpen(problem, prior, mean, self.sharpness) if self.sharpness else mean

    def _mean(self, problem: Problem, prior: Prior) -> Solution:
        if isinstance(problem.operator, Parametric | Quantiser):
            if self.noise != "gaussian":
                raise NotApplicable(f"{self.noise} noise needs a T with no unknowns or rounding")
            return self._solve(problem, prior)
        if self.noise == "poisson":
            return self._from_counts(problem, prior)
        return self._without_outliers(problem, prior, self._solve(problem, prior))

    def _from_counts(self, problem: Problem, prior: Prior) -> Solution:
        require_counts(problem.y)
        plain, peak = in_plain_form(problem)
        if prior.image_shape is None and isinstance(plain.operator, Identity | Mask):
            found = noise_models.by_stabilising(plain, peak, lambda p, s: self._solve(p, prior, s))
        else:
            x = replace(self, samples=0)._solve(problem, prior).x
            even = noise_models.in_units_of_photon_noise(problem, x)
            found = self._solve(even, prior, torch.ones_like(peak))
        noise = (flat(problem.y).sum(1) / problem.measurement_count()).sqrt()
        return replace(found, noise=noise, residual=problem.residual(found.x).norm(dim=1))

    def _without_outliers(self, problem: Problem, prior: Prior, solution: Solution) -> Solution:
        """With each image whose measurements hold outliers solved again without them."""
        # `repair` has dealt with them itself.
        suspect = torch.tensor(
            [name != "repair" for name in solution.method], device=problem.device
        )
        if self.noise != "impulse" and suspect.any():
            suspect &= len(problem.shape) == 3  # Two images can explain almost any y.
            suspect &= find_outliers(problem, solution.x)[1]
        if len(rows := numbers_of(suspect)) == 0:
            return solution
        part, x, quick = problem.take(rows), solution.x[rows], replace(self, samples=0)
        is_well_measured = part.is_linear() and 2 * part.y[0].numel() >= x[0].numel()
        if (
            prior.generator is not None and not is_well_measured
        ):  # Outliers can then mislead x wholly.
            z = self._outline(part, prior, "impulse").z
            assert z is not None
            x = prior.generate(z)
        outliers, significant = noise_models.settle_outliers(
            part, x, lambda p: quick._solve(p, prior).x
        )
        if not significant.any():
            return solution
        inliers = noise_models.weighted(part, ~outliers).take(numbers_of(significant))
        solution = solution.with_rows(rows[significant], self._solve(inliers, prior))
        residual = problem.residual(solution.x).norm(dim=1)[rows[significant]]
        return replace(
            solution, residual=solution.residual.index_copy(0, rows[significant], residual)
        )

    def _solve(self, problem: Problem, prior: Prior, noise: Tensor | None = None) -> Solution:
        """For Gaussian noise, of a deviation, (B,), that is estimated unless it is given."""
        # Weights give each image its own operator, which may take more memory than was planned.
        if len(parts := batches(len(problem), factorised_values(problem) or 1, problem.device)) > 1:
            solved = (
                self._solve(problem.take(rows), prior, None if noise is None else noise[rows])
                for rows in parts
            )
            return Solution.join(solved, len(problem))
        problem, unit = in_plain_form(problem)
        learned = isinstance(prior.denoiser, LocalDenoiser)  # It knows clipped noise.
        if isinstance(problem.operator, Identity) and problem.y.ndim == 4 and not learned:
            problem = replace(problem, y=unclipped(problem.y))
        levelled = replace(level_brightness(problem, scattered=True), weights=1.0)
        limits = unit.new_tensor([self.least_noise, math.inf])
        limits = (limits if noise is None else noise[:, None].expand(-1, 2)) / unit[:, None]
        finish = retrieve if isinstance(problem.operator, FourierMagnitude) else refine
        solution = finish(levelled, prior, self._outline(levelled, prior), limits, self.samples)
        if isinstance(levelled.operator, Levelled):
            x = with_measured_brightness(problem, solution.x, levelled.operator)
            solution = replace(solution, x=x, residual=problem.residual(x).norm(dim=1))
        assert solution.noise is not None
        return replace(solution, noise=unit * solution.noise, residual=unit * solution.residual)

    def _outline(self, problem: Problem, prior: Prior, noise: str = "gaussian") -> Solution:
        if prior.generator is not None:
            shared = {f.name: getattr(self, f.name) for f in fields(GeneratorSolver)}
            return Map(**shared, noise=noise).run(problem, prior)
        operator, parts = problem.operator, getattr(prior, "first", prior)
        if parts.denoiser is None and parts.gaussian is None:
            raise NotApplicable(
                "auto needs a prior with a denoiser, a generator or a Gaussian model"
            )
        grey = conclude(problem, problem.lam.new_full((len(problem), *problem.shape), 0.5), "")
        # It is no answer in itself, so it stands only where nothing else is finite.
        grey = replace(grey, status=(Status.DIVERGED,) * len(problem))
        if not isinstance(operator, Parametric):
            return grey
        if not isinstance(operator, LinearParametric):
            raise NotApplicable("these unknown parameters need a prior with a generator")
        return replace(grey, alpha=operator.guess.expand(len(problem), *operator.guess.shape))
