"""The default solver: the generator finds the image's outline, and the denoiser its detail."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ganprior.errors import InputError
from ganprior.operators import Identity, LinearParametric, Mask, Parametric
from ganprior.posterior.chains import Scout
from ganprior.posterior.estimate import estimate
from ganprior.posterior.inference import Inference
from ganprior.posterior.misfit import is_refused, is_strange
from ganprior.posterior.model import ImageModel
from ganprior.posterior.saved_noise import unclipped
from ganprior.priors import Product
from ganprior.problem import Problem
from ganprior.runtime.batching import generate, images_per_search
from ganprior.runtime.rows import numbers_of, where_rows
from ganprior.search.search import Search
from ganprior.solution import Solution, Status
from ganprior.solvers.brightness import with_level_brightness
from ganprior.solvers.fallback import cross_validated_tv
from ganprior.solvers.latent_search import Map
from ganprior.solvers.masks import as_mask

# The σ at which chains leave from G(z). G splits a mixture well if one image is mostly blank, and
# noise would undo that. Otherwise its split is one of many, which the chains must forget.
DOUBT, DOUBT_OF_SPARSE_PAIRS, DOUBT_OF_PAIRS = 1.0, 0.35, 10.0
# Up to this much noise, known pixels count as clean and are kept exactly.
CLEAN = 0.04
# Shortfalls. The generator leaves more than these of any real image.
EXACT, FAINT = 0.005, 0.04
FEWEST_DRAWS = 12
MOST_SAMPLES = 1000
# Draws spread less than true images do. This is calibrated on validation images.
WIDENING = 1.35


@dataclass(frozen=True)
class Auto:
    """The posterior mean under the prior's denoiser, from where `map` ends.

    Args:
        haste: Loosens the search, unless that also finds an α, which nothing improves later.
        samples: How many plausible images to draw beside it. Any number adds the uncertainty.
    """

    search: Search
    haste: float = 1
    samples: int = 0

    def __post_init__(self) -> None:
        if type(self.samples) is not int or not 0 <= self.samples <= MOST_SAMPLES:
            raise InputError(f"samples must be 0 to {MOST_SAMPLES}, not {self.samples!r}")

    @property
    def draws(self) -> int:
        return self.samples and max(self.samples, FEWEST_DRAWS)

    def __call__(self, problem: Problem) -> Solution:
        problem = as_mask(problem)
        if isinstance(problem.operator, Identity) and problem.y.ndim == 4:
            problem = replace(problem, y=unclipped(problem.y))
        return with_level_brightness(problem, self._solve)

    def _solve(self, problem: Problem) -> Solution:
        finds_alpha = isinstance(problem.operator, Parametric) and len(problem.operator.searched())
        outline = Map(self.search.loosened(1 if finds_alpha else self.haste))(problem)
        size = images_per_search(problem.prior, max(3, self.draws))
        parts = torch.arange(len(problem), device=problem.y.device).split(size)
        refined = (self._refine(problem.take(rows), outline.take(rows)) for rows in parts)
        return Solution.join(refined, len(problem))

    def _refine(self, problem: Problem, outline: Solution) -> Solution:
        inference, alpha = _posed(problem, outline)
        pairs = isinstance(problem.prior, Product)
        mean, noise, draws = estimate(inference, _doubt(inference.model), self.draws)
        x, sound = inference.model.images(mean), mean.isfinite().all(1)
        misfit, x = (torch.zeros_like(sound), x) if pairs else _judged(inference, x, outline)
        refined = sound & ~_in_range(problem, outline, noise[:, 0])
        x, known = where_rows(refined, x, outline.x), inference.problem
        if alpha is not None and outline.alpha is not None:
            alpha = where_rows(refined, alpha, outline.alpha)

        def keep_known(x: Tensor) -> Tensor:
            noisy = (noise[:, 0] > CLEAN) & ~misfit & isinstance(known.operator, Mask)
            return where_rows(noisy, x, known.operator.keep_known(x, known.y))

        solution = replace(
            outline,
            x=keep_known(x),
            alpha=alpha,
            noise=noise[:, 0],
            residual=known.residual(x).norm(dim=1).where(refined, outline.residual),
            status=tuple(map(_status, outline.status, refined.tolist(), misfit.tolist())),
        )
        if not self.samples:
            return solution
        drawn = torch.stack([inference.model.images(draw) for draw in draws.unbind(1)])
        samples = torch.stack([keep_known(draw) for draw in drawn[: self.samples]], 1)
        deviation = WIDENING * (drawn - solution.x).square().mean(0).sqrt()
        return replace(solution, samples=samples, deviation=deviation)


def _posed(problem: Problem, outline: Solution) -> tuple[Inference, Tensor | None]:
    """The problem with α filled in, and α, which the denoiser improves if it has a closed form."""
    assert outline.z is not None
    prior, operator, alpha = problem.prior, problem.operator, outline.alpha
    known = problem.given(alpha)
    inference = Inference(known, ImageModel.around(prior, outline.z), known.is_linear())
    if not isinstance(operator, LinearParametric):
        return inference, alpha
    if operator.harmless is not None and alpha is not None:
        # G's α blames the operator for all that G misses, and would over-sharpen a sharp image.
        alpha = operator.harmless.expand_as(alpha)
        inference = replace(inference, problem=problem.given(alpha))
    scout = Scout(inference, operator, alpha)
    return scout.inference, scout.alpha


def _doubt(model: ImageModel) -> float:
    if len(model.priors) == 1:
        return DOUBT
    means = (prior.gaussian.mean for prior in model.priors)
    sparse = any(mean.minimum(1 - mean).median() < 0.1 for mean in means)
    return DOUBT_OF_SPARSE_PAIRS if sparse else DOUBT_OF_PAIRS


def _judged(inference: Inference, x: Tensor, outline: Solution) -> tuple[Tensor, Tensor]:
    """Which rows do not fit the prior, and x with `tv`'s answer where that is safer."""
    assert outline.z is not None
    problem = inference.problem
    strange, alien = is_strange(problem.prior, x, outline.z)
    refused = is_refused(inference, x)
    # The denoiser knows edges as well as faces, so a strange image suffers only in a hole.
    unsafe = refused | (alien & isinstance(problem.operator, Mask))
    if inference.linear and unsafe.any():
        rows = numbers_of(unsafe)
        x = x.index_copy(0, rows, cross_validated_tv(problem.take(rows)))
    return strange | refused, x


def _in_range(problem: Problem, outline: Solution, noise: Tensor) -> Tensor:
    """Whether G(z) explains many more measurements than it has unknowns, up to a faint noise."""
    assert outline.z is not None
    count, unknowns = problem.measurement_count(), problem.prior.latent_dim
    spare = (count - unknowns).clamp(min=1)
    unexplained = outline.residual / spare.sqrt()
    generated = generate(problem.prior, outline.z)
    share = problem.given(outline.alpha).shortfall(generated) * (count / spare).sqrt()
    faint = (count >= 4 * unknowns) & (share < FAINT) & (unexplained < 1.1 * noise)
    return faint | ((count >= 2 * unknowns) & (share < EXACT))


def _status(searched: Status, refined: bool, misfit: bool) -> Status:
    if searched == Status.DIVERGED or not refined:
        return searched
    return Status.MISFIT if misfit else Status.CONVERGED
