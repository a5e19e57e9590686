"""The default solver: the generator finds the image's outline, and the denoiser its detail."""

import math
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ganprior.errors import InputError, NotApplicable, unknown_name
from ganprior.objectives.likelihoods import require_counts
from ganprior.operators import Identity, LinearParametric, Mask, Parametric, Quantiser
from ganprior.posterior import annealing, misfit
from ganprior.posterior.conditioning import conditioned
from ganprior.posterior.model import Posterior
from ganprior.posterior.outliers import find_outliers
from ganprior.posterior.plug_and_play import plug_and_play
from ganprior.posterior.repair import is_repairable, repair
from ganprior.posterior.saved_noise import unclipped
from ganprior.posterior.vamp import is_incoherent, mixes_all_pixels, pass_messages
from ganprior.priors import Gaussian, LocalDenoiser, Prior
from ganprior.problem import Problem
from ganprior.runtime.rows import flat, in_groups, numbers_of, where_rows
from ganprior.solution import Solution, Status
from ganprior.solvers.convex import cross_validated_tv
from ganprior.solvers.latent import GeneratorSolver, Map
from ganprior.solvers.levelling import Levelled, level_brightness, with_measured_brightness
from ganprior.solvers.noise_models import by_stabilising, in_units_of_photon_noise, settled_outliers, weighted
from ganprior.solvers.plain_form import in_plain_form
from ganprior.solvers.solver import conclude

NOISES = "gaussian", "poisson", "impulse"
# Averaged for the mean: two opposite pairs.
CHAINS = 4
# The σ at which chains leave from G(z). G splits a mixture well if one image is mostly blank, and
# noise would undo that: 1 dB. Otherwise its split is one of many, which chains must forget: 0.7 dB.
FIRST_SIGMA, FIRST_SIGMA_OF_SPARSE_PAIRS, FIRST_SIGMA_OF_PAIRS = 1.0, 0.35, 10.0
# A prior for any size gets one pair, and less noise, which it could not undo: 0.9 dB at 3 levels.
LOCAL_CHAINS, LOCAL_FIRST_SIGMA = 2, 0.5
# It takes sharp strokes for more noise than this, before a quantiser, which costs them 4 dB.
MOST_LOCAL_NOISE = 0.05
# Chains mix badly against a bin's edge that is any sharper: 0.2 dB at five levels.
SOFTEST_EDGE = 0.015
# Up to this much noise, known pixels count as clean and are kept exactly.
CLEAN_NOISE = 0.04
# Below the first relative residual, G(z) is taken to be the image itself, and below the second if
# the noise accounts for it. Real images leave more. On noisy planted digits this earns 6 to 16 dB.
EXACT_RESIDUAL, NOISY_RESIDUAL = 0.005, 0.04
# Fewer draws give a ragged deviation. More samples would fill the memory.
FEWEST_DRAWS, MOST_SAMPLES = 12, 1000


class Estimate(NamedTuple):
    """On flat rows: the mean, (B, n), the noise's deviation, (B, 1), and draws, (B, S, n)."""

    x: Tensor
    noise: Tensor
    draws: Tensor


@dataclass(frozen=True, kw_only=True)
class Auto(GeneratorSolver):
    """x ≈ E[x | y], under whichever parts the prior has, with no λ and no noise level.

    1. With a generator, `map` does the non-convex part. The fields of its search are this solver's.
    2. If the operator is linear in unknown parameters α, chains refine those.
    3. The denoiser, or else the Gaussian model, finds the detail: by message passing under an
       incoherent operator, and otherwise by annealed chains. A prior for any size gets
       plug-and-play ADMM in place of the chains, or one pass if it has learned the damage.
    4. The answer is checked. G(z) stays if it was exact, and `tv` takes over from a bad misfit.

    Args:
        samples: How many plausible images to draw beside x. Any number adds the uncertainty.
        noise: `gaussian`, `poisson` if y holds counts and T gives their means, or `impulse`.
        least_noise: It assumes at least this much, for errors that do not look white.
    """

    needs: tuple[str, ...] = ()
    samples: int = 0
    noise: str = "gaussian"
    least_noise: float = 0.0

    def __post_init__(self) -> None:
        if self.noise not in NOISES:
            raise unknown_name("noise model", self.noise, NOISES)
        if type(self.samples) is not int or not 0 <= self.samples <= MOST_SAMPLES:
            raise InputError(f"samples must be 0 to {MOST_SAMPLES}, not {self.samples!r}")

    @property
    def draws(self) -> int:
        return self.samples and max(self.samples, FEWEST_DRAWS)

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        chains = 3 * max(CHAINS, self.draws) * math.prod(problem.shape)
        return max(chains, super().values_per_image(problem, prior))

    def run(self, problem: Problem, prior: Prior) -> Solution:
        if isinstance(problem.operator, Parametric | Quantiser):
            if self.noise != "gaussian":
                raise NotApplicable(
                    f"{self.noise} noise needs a known operator that does not round"
                )
            return self._solve(problem, prior)
        if self.noise == "poisson":
            return self._from_counts(problem, prior)
        solution = self._solve(problem, prior)
        return self._without_outliers(problem, prior, solution)

    def _from_counts(self, problem: Problem, prior: Prior) -> Solution:
        require_counts(problem.y)
        plain, peak = in_plain_form(problem)
        if prior.image_shape is None and isinstance(plain.operator, Identity | Mask):
            found = by_stabilising(plain, peak, lambda p, noise: self._solve(p, prior, noise))
        else:
            x = replace(self, samples=0)._solve(problem, prior).x
            found = self._solve(in_units_of_photon_noise(problem, x), prior, torch.ones_like(peak))
        noise = (flat(problem.y).sum(1) / problem.measurement_count()).sqrt()
        return replace(found, noise=noise, residual=problem.residual(found.x).norm(dim=1))

    def _without_outliers(self, problem: Problem, prior: Prior, solution: Solution) -> Solution:
        """With each image whose measurements hold outliers solved again without them."""
        told = self.noise == "impulse"
        # `repair` has dealt with impulses itself.
        suspect = problem.lam.new_tensor([told or m != "repair" for m in solution.method]).bool()
        if suspect.any() and not told:
            suspect &= find_outliers(problem, solution.x)[1]
        if len(rows := numbers_of(suspect)) == 0:
            return solution
        part, quick = problem.take(rows), replace(self, samples=0)
        x = solution.x[rows]
        if prior.generator is not None:
            x = prior.generate(self._outline(part, prior, "impulse").z)
        outliers, matter = settled_outliers(part, x, lambda p: quick._solve(p, prior).x)
        if not matter.any():
            return solution
        part = weighted(part, ~outliers).take(numbers_of(matter))
        return solution.with_rows(rows[matter], self._solve(part, prior))

    def _solve(self, problem: Problem, prior: Prior, noise: Tensor | None = None) -> Solution:
        """For Gaussian noise, of a deviation that is estimated unless it is known."""
        problem, unit = in_plain_form(problem)
        learned = isinstance(prior.denoiser, LocalDenoiser)  # It knows clipped noise.
        if isinstance(problem.operator, Identity) and problem.y.ndim == 4 and not learned:
            problem = replace(problem, y=unclipped(problem.y))
        levelled = replace(level_brightness(problem, scattered=True), weights=1.0)
        limits = unit.new_tensor([self.least_noise, math.inf]) if noise is None else noise[:, None].expand(-1, 2)
        outline = self._outline(levelled, prior, "gaussian")
        solution = self._refine(levelled, prior, outline, limits / unit[:, None])
        if isinstance(levelled.operator, Levelled):
            x = with_measured_brightness(problem, solution.x, levelled.operator)
            solution = replace(solution, x=x, residual=problem.residual(x).norm(dim=1))
        assert solution.noise is not None
        return replace(solution, noise=unit * solution.noise, residual=unit * solution.residual)

    def _outline(self, problem: Problem, prior: Prior, noise: str) -> Solution:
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

    def _refine(
        self, problem: Problem, prior: Prior, outline: Solution, limits: Tensor
    ) -> Solution:
        posterior = Posterior.of(problem.given(outline.alpha), prior, outline.z)
        posterior = replace(posterior, noise_limits=limits)
        posterior, alpha = _refine_parameters(problem, posterior, outline.alpha)
        if not is_repairable(posterior.problem, prior).all():
            posterior = conditioned(posterior)
        known, methods = posterior.problem, self._choose(posterior, prior)
        mean, noise, draws = in_groups(
            (partial(self._estimate, name, posterior), numbers_of(rows))
            for name, rows in methods.items()
        )
        x, noise = posterior.images(mean), noise[:, 0]

        unlikely, unsafe = _judge(posterior, prior, x, outline.z)
        if unsafe.any():
            x[unsafe] = cross_validated_tv(known.take(numbers_of(unsafe)), prior)
        in_range = _is_in_range(problem, posterior.images(posterior.start), outline, noise)
        refined = mean.isfinite().all(1) & known.residual(x).norm(dim=1).isfinite() & ~in_range
        x = where_rows(refined, x, outline.x)
        if alpha is not None and outline.alpha is not None:
            alpha = where_rows(refined, alpha, outline.alpha)

        def keep_known(x: Tensor) -> Tensor:
            noisy = (noise > CLEAN_NOISE) & ~unlikely & isinstance(known.operator, Mask)
            return where_rows(noisy, x, known.operator.keep_known(x, known.y))

        routes = {"generator": ~refined & (outline.z is not None), "tv": unsafe} | methods
        verdicts = zip(outline.status, refined.tolist(), unlikely.tolist(), strict=True)
        solution = replace(
            outline,
            x=keep_known(x),
            alpha=alpha,
            noise=noise,
            residual=known.residual(x).norm(dim=1).where(refined, outline.residual),
            status=tuple(_status(*verdict) for verdict in verdicts),
            method=tuple(next(n for n in routes if routes[n][row]) for row in range(len(x))),
        )
        if not self.samples:
            return solution
        drawn = torch.stack([posterior.images(draw) for draw in draws.unbind(1)])
        samples = torch.stack([keep_known(draw) for draw in drawn[: self.samples]], 1)
        spread = (drawn - solution.x).square().mean(0).sqrt()
        return replace(solution, samples=samples, deviation=prior.tuning.deviation_scale * spread)

    def _choose(self, posterior: Posterior, prior: Prior) -> dict[str, Tensor]:
        """Each method's name, and the rows that it suits."""
        operator = posterior.problem.operator
        if isinstance(operator, Quantiser):
            return {"annealing": torch.ones_like(posterior.problem.lam, dtype=torch.bool)}
        if prior.image_shape:
            by_messages = is_incoherent(posterior)
            return {"message-passing": by_messages, "annealing": ~by_messages}
        # Chains need a denoiser that knows the whole image.
        repairable, mixed = is_repairable(posterior.problem, prior), mixes_all_pixels(posterior)
        mixed = mixed & is_incoherent(posterior) if mixed.any() else mixed
        return {
            "repair": repairable,
            "message-passing": mixed & ~repairable,
            "plug-and-play": ~(repairable | mixed),
        }

    def _estimate(self, method: str, posterior: Posterior, rows: Tensor) -> Estimate:
        posterior, pseudo_data = posterior.take(rows), None
        first = torch.full_like(posterior.start[:, :1], 2 * _first_sigma(posterior))
        if method == "message-passing":
            x, noise, pseudo_data, first = pass_messages(posterior)
        elif method == "plug-and-play":
            x, noise = plug_and_play(posterior)
        else:
            x, noise = repair(posterior) if method == "repair" else _anneal(posterior)
        if not self.draws:
            return Estimate(x, noise, x[:, None][:, :0])
        plan = annealing.SAMPLING
        draws = annealing.run_chains(posterior, plan, self.draws, noise, first, pseudo_data)
        return Estimate(x, noise, draws)


def _anneal(posterior: Posterior) -> tuple[Tensor, Tensor]:
    """The mean of a few chains, and the noise's deviation, which one earlier chain finds."""
    noise, _ = annealing.estimate_unknowns(posterior)
    plan, chains, first, assumed = annealing.AVERAGING, CHAINS, _first_sigma(posterior), noise
    in_bins = isinstance(posterior.problem.operator, Quantiser)
    if posterior.sources[0].prior.image_shape is None:
        plan, chains, first = annealing.AVERAGING_LOCALLY, LOCAL_CHAINS, LOCAL_FIRST_SIGMA
        assumed = noise.clamp(max=MOST_LOCAL_NOISE)
    elif in_bins:
        plan = annealing.AVERAGING_IN_BINS
    assumed = assumed.clamp(min=SOFTEST_EDGE) if in_bins else assumed
    ends = annealing.run_chains(posterior, plan, chains, assumed, torch.full_like(noise, first))
    return ends.mean(1), noise


def _refine_parameters(
    problem: Problem, posterior: Posterior, alpha: Tensor | None
) -> tuple[Posterior, Tensor | None]:
    """The posterior at a better α, and that α, if the operator is linear in it."""
    operator = problem.operator
    if not isinstance(operator, LinearParametric) or alpha is None:
        return posterior, alpha
    if operator.identity_parameters is not None:
        # G's α blames the operator for all that G misses, which costs a sharp face 9 dB.
        alpha = operator.identity_parameters.expand_as(alpha)
    posterior = replace(posterior, problem=problem.given(alpha))
    _, alpha = annealing.estimate_unknowns(posterior, operator, alpha)
    return replace(posterior, problem=problem.given(alpha)), alpha


def _first_sigma(posterior: Posterior) -> float:
    if len(posterior.sources) == 1:
        return FIRST_SIGMA
    means = (source.gaussian.mean for source in posterior.sources)
    sparse = any(mean.minimum(1 - mean).median() < 0.1 for mean in means)
    return FIRST_SIGMA_OF_SPARSE_PAIRS if sparse else FIRST_SIGMA_OF_PAIRS


def _judge(
    posterior: Posterior, prior: Prior, x: Tensor, z: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Which rows do not fit the prior, and for which `tv` is safer. Pairs are not judged."""
    strain = x.new_zeros(len(x))
    if len(posterior.sources) > 1:
        return strain.bool(), strain.bool()
    if z is not None and isinstance(prior.gaussian, Gaussian):
        strain = misfit.latent_strain(prior.gaussian, x, z)
    refused = misfit.leaves_an_image(posterior, x)
    # The denoiser knows edges as well as faces, so an unlikely image suffers only in a hole.
    in_a_hole = (strain > misfit.IMPOSSIBLE_LATENT) & isinstance(posterior.problem.operator, Mask)
    return refused | (strain > misfit.UNLIKELY_LATENT), (refused | in_a_hole) & posterior.linear


def _is_in_range(problem: Problem, generated: Tensor, outline: Solution, noise: Tensor) -> Tensor:
    """Whether G(z) explains many more measurements than it has unknowns, up to a faint noise."""
    if outline.z is None:
        return torch.zeros_like(noise, dtype=torch.bool)
    count, unknowns = problem.measurement_count(), outline.z.shape[1]
    spare = (count - unknowns).clamp(min=1)
    share = problem.given(outline.alpha).relative_residual(generated) * (count / spare).sqrt()
    is_noise = (share < NOISY_RESIDUAL) & (outline.residual / spare.sqrt() < 1.1 * noise)
    return (is_noise & (count >= 4 * unknowns)) | (
        (share < EXACT_RESIDUAL) & (count >= 2 * unknowns)
    )


def _status(searched: Status, refined: bool, unlikely: bool) -> Status:
    if not refined or searched == Status.MISFIT:
        return searched
    if unlikely:
        return Status.MISFIT
    return Status.STEP_LIMIT if searched == Status.STEP_LIMIT else Status.CONVERGED
