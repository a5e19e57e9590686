"""The default solver: the generator finds the image's outline, and the denoiser its detail."""

import math
from dataclasses import dataclass, fields, replace
from numbers import Real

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
from ganprior.posterior.misfit import has_unlikely_outline
from ganprior.posterior.noise_level import rounding_noise
from ganprior.posterior.outliers import find_outliers
from ganprior.posterior.saved_noise import unclipped
from ganprior.posterior.sharpening import sharpen
from ganprior.priors import LocalDenoiser, Prior, Product
from ganprior.problem import Problem
from ganprior.runtime.batching import batches
from ganprior.runtime.rows import flat, in_groups, numbers_of
from ganprior.solution import Solution, Status
from ganprior.solvers import glance, photons
from ganprior.solvers.latent import GeneratorSolver, Map
from ganprior.solvers.levelling import Levelled, level_brightness, with_measured_brightness
from ganprior.solvers.phase_retrieval import retrieve
from ganprior.solvers.plain_form import groups_of_one_form, in_plain_form, unflattened
from ganprior.solvers.refinement import refine
from ganprior.solvers.routes import CHAINS, draws_for
from ganprior.solvers.solver import conclude

NOISES = "gaussian", "poisson", "impulse"
# More would fill the memory.
MOST_SAMPLES = 1000
# The most solves without outliers. They end once fewer than this share of those change.
MOST_ROUNDS, SETTLED = 4, 0.15


@dataclass(frozen=True, kw_only=True)
class Auto(GeneratorSolver):
    """x ≈ E[x | y], under whichever parts the prior has, with no λ and no noise level.

    1. With a generator, `map` does the non-convex part. The fields of its search are this solver's.
       Where there is no such part and none of them is set, a glance takes its place.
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
        if not (isinstance(self.sharpness, Real) and 0 <= self.sharpness <= 1):
            raise InputError(f"sharpness must be 0 to 1, as a number, not {self.sharpness!r}")
        if not (isinstance(self.least_noise, Real) and 0 <= self.least_noise < math.inf):
            raise InputError(f"least_noise must be a number from 0 up, not {self.least_noise!r}")

    def require(self, problem: Problem, prior: Prior) -> None:
        super().require(problem, prior)
        if self.sharpness and prior.sharpener is None:
            if isinstance(prior, Product):
                raise NotApplicable("sharpness needs one image, not a mixture")
            raise NotApplicable(
                "sharpness needs a prior with a sharpener; leave it out, "
                "or add one to the prior by train-generator --sharpener.steps"
            )

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        chains = 3 * max(CHAINS, draws_for(self.samples)) * math.prod(problem.shape)
        return max(chains, factorised_values(problem), super().values_per_image(problem, prior))

    def run(self, problem: Problem, prior: Prior) -> Solution:
        mean = self._mean(problem, prior)
        return sharpen(problem, prior, mean, float(self.sharpness)) if self.sharpness else mean

    def _mean(self, problem: Problem, prior: Prior) -> Solution:
        def of_rows(rows: Tensor) -> Solution:
            return self._mean(problem.take(rows), prior)

        if groups := groups_of_one_form(problem := unflattened(problem)):
            return in_groups((of_rows, rows) for rows in groups)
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
            found = photons.by_stabilising(plain, peak, lambda p, s: self._solve(p, prior, s))
        else:
            x = replace(self, samples=0)._solve(plain, prior).x
            weights = photons.even_weights(problem, x)
            found = self._solve(problem.weighted(weights), prior, torch.ones_like(peak))
        noise = (flat(problem.y).sum(1) / problem.measurement_count()).sqrt()
        return replace(found, noise=noise, residual=problem.residual(found.x).norm(dim=1))

    def _without_outliers(self, problem: Problem, prior: Prior, plain: Solution) -> Solution:
        """With each image whose measurements hold outliers solved again without them.

        Each estimate brings back what the last had only failed to follow, and shows the outliers
        that the worst had hidden (Holland and Welsch 1977).
        """
        rows, outliers = self._suspects(problem, prior, plain)
        solution = plain
        for _ in range(MOST_ROUNDS):
            if len(rows) == 0:
                break
            part = problem.take(rows)
            found = self._solve(part.weighted(~outliers), prior)
            found = replace(found, residual=part.residual(found.x).norm(dim=1))
            earlier, (outliers, matter) = outliers, find_outliers(part, found.x)
            false_alarms = rows[~matter]
            solution = solution.with_rows(rows, found)
            solution = solution.with_rows(false_alarms, plain.take(false_alarms))
            changes = (outliers != earlier).flatten(1).sum(1)
            unsettled = (changes > SETTLED * earlier.flatten(1).sum(1)) & outliers.flatten(1).any(1)
            rows, outliers = rows[unsettled], outliers[unsettled]
        return solution

    def _suspects(self, problem: Problem, prior: Prior, plain: Solution) -> tuple[Tensor, Tensor]:
        """The numbers of the rows that may have outliers, and a first guess at those."""
        # `repair` has dealt with them itself, `projections` needs every magnitude, and two images
        # can explain almost any y.
        is_told = self.noise == "impulse"
        open_rows = [name not in ("repair", "projections") for name in plain.method]
        rows = numbers_of(torch.tensor(open_rows, device=problem.device))
        if len(rows) == 0 or not (is_told or len(problem.shape) == 3):
            return rows[:0], problem.y[:0]
        outliers, matter = find_outliers(problem.take(rows), plain.x[rows])
        rows, outliers = rows[matter | is_told], outliers[matter | is_told]
        if len(rows) and prior.generator is not None:
            part = problem.take(rows)
            # Among few measurements, outliers can mislead x wholly.
            if 2 * part.y[0].numel() < plain.x[0].numel() or not part.is_linear():
                z = self._outline(part, prior, "impulse").z
                assert z is not None
                outliers = find_outliers(part, prior.generate(z))[0]
        has_any = outliers.flatten(1).any(1)
        return rows[has_any], outliers[has_any]

    def _solve(self, problem: Problem, prior: Prior, noise: Tensor | None = None) -> Solution:
        """For Gaussian noise, of a deviation, (B,), that is estimated unless it is given."""

        def solve(rows: Tensor) -> Solution:
            return self._solve_batch(
                problem.take(rows), prior, None if noise is None else noise[rows]
            )

        # Weights or a phase give each image its own operator, which takes more memory than planned.
        parts = batches(len(problem), factorised_values(problem) or 1, problem.device)
        return Solution.join(map(solve, parts), len(problem))

    def _solve_batch(self, problem: Problem, prior: Prior, noise: Tensor | None) -> Solution:
        problem, unit = in_plain_form(problem)
        least = self.least_noise / unit
        if not isinstance(problem.operator, Parametric | Quantiser):
            least = least.maximum(rounding_noise(problem))
        ends = [least, torch.full_like(least, math.inf)] if noise is None else 2 * [noise / unit]
        learned = isinstance(prior.denoiser, LocalDenoiser)  # It knows clipped noise.
        if isinstance(problem.operator, Identity) and problem.y.ndim == 4 and not learned:
            problem = replace(problem, y=unclipped(problem.y))
        levelled = replace(level_brightness(problem, scattered=True), weights=1.0)
        solution = self._search_and_refine(levelled, prior, torch.stack(ends, 1))
        if isinstance(levelled.operator, Levelled):
            x = with_measured_brightness(problem, solution.x, levelled.operator)
            solution = replace(solution, x=x, residual=problem.residual(x).norm(dim=1))
        assert solution.noise is not None
        return replace(solution, noise=unit * solution.noise, residual=unit * solution.residual)

    def _search_and_refine(self, problem: Problem, prior: Prior, noise_limits: Tensor) -> Solution:
        """From a glance at the generator where that will do, and otherwise from `map`."""
        finish = retrieve if isinstance(problem.operator, FourierMagnitude) else refine

        def searched(rows: Tensor) -> Solution:
            part = problem.take(rows)
            return finish(part, prior, self._outline(part, prior), noise_limits[rows], self.samples)

        whole = self._map()
        is_told = self.start is not None or whole != Map(history=self.history, needs=self.needs)
        if is_told or not glance.is_enough(problem, prior):
            return searched(torch.arange(len(problem), device=problem.device))
        quick = replace(problem, operator=problem.operator.prepared())
        outline = glance.outline(quick, prior, whole)
        solution = refine(quick, prior, outline, noise_limits, self.samples)
        # Only a whole search strains z enough to show a misfit.
        rows = numbers_of(has_unlikely_outline(prior.part("gaussian"), solution.x))
        return solution.with_rows(rows, searched(rows)) if len(rows) else solution

    def _map(self, noise: str = "gaussian") -> Map:
        """With this solver's options for the search over z."""
        return Map(**{f.name: getattr(self, f.name) for f in fields(GeneratorSolver)}, noise=noise)

    def _outline(self, problem: Problem, prior: Prior, noise: str = "gaussian") -> Solution:
        if prior.generator is not None:
            return self._map(noise).run(problem, prior)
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
