"""`auto`'s step from an outline to the posterior mean, which stands only where it helps."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ganprior.operators import BlindBlur, LinearParametric, Mask, Quantiser
from ganprior.operators.dithered import Dithered
from ganprior.posterior import annealing, misfit
from ganprior.posterior.brightness import DOMINANT, brightness_gain
from ganprior.posterior.conditioning import conditioned
from ganprior.posterior.model import Linearisation, Posterior
from ganprior.posterior.repair import is_repairable
from ganprior.posterior.vamp import mixes_all_pixels
from ganprior.priors import Gaussian, Prior
from ganprior.problem import Problem
from ganprior.runtime.rows import flat, in_groups, numbers_of, where_rows
from ganprior.solution import Solution, Status
from ganprior.solvers.blind_deblurring import estimate_blur
from ganprior.solvers.convex import cross_validated_tv
from ganprior.solvers.routes import Estimate, choose_routes, draws_for, estimate, with_draws

# Up to this much noise, known pixels count as clean and are kept exactly.
CLEAN_NOISE = 0.04
# Below the first relative residual, G(z) is taken to be the image itself, and below the second if
# the noise accounts for it. Real images leave more. On noisy planted digits this earns 6 to 16 dB.
EXACT_RESIDUAL, NOISY_RESIDUAL = 0.005, 0.04
# An estimate has more freedom than G(z). If it fits y this many times worse, it has gone astray.
ASTRAY = 1.1
# Chains then start again from G(z), with these shares of their usual noise.
REACHES = 0.25, 0.08
# T is flat in places if fewer than this share of the measurements have a slope at G(z).
RESPONSIVE_SHARE = 0.95


def refine(
    problem: Problem, prior: Prior, outline: Solution, noise_limits: Tensor, samples: int
) -> Solution:
    """The outline, with its detail. G(z) stays if it was exact, and `tv` replaces a bad misfit.

    Args:
        noise_limits: The least and the most that the noise's deviation can be, (B, 2).
    """
    posterior = Posterior.of(problem.given(outline.alpha), prior, outline.z)
    posterior = replace(posterior, noise_limits=noise_limits)
    posterior, alpha = _refine_parameters(problem, posterior, outline.alpha)
    posterior = posterior if is_repairable(posterior).all() else conditioned(posterior)
    known, methods = posterior.problem, choose_routes(posterior)

    def by_method(name: str, rows: Tensor) -> Estimate:
        return estimate(name, posterior.take(rows), draws_for(samples))

    found = in_groups((partial(by_method, name), numbers_of(r)) for name, r in methods.items())
    astray = torch.zeros_like(problem.lam, dtype=torch.bool)
    if outline.z is not None and not (posterior.linear or isinstance(known.operator, Quantiser)):
        methods, astray = _retry_nonlinear(posterior, found, methods["message-passing"])
    x, noise = posterior.images(found.x), found.noise[:, 0]

    x, unlikely, unsafe = _judge(posterior, prior, x, outline.z)
    in_range = _is_in_range(problem, posterior, outline, noise)
    residual = known.residual(x).norm(dim=1)
    is_finite = found.x.isfinite().all(1) & residual.isfinite()
    refined = is_finite & ~(in_range | astray)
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
        noise=noise if outline.noise is None else noise.where(refined, outline.noise),
        residual=residual.where(refined, outline.residual),
        status=tuple(_status(*verdict) for verdict in verdicts),
        method=tuple(next(n for n in routes if routes[n][row]) for row in range(len(x))),
    )
    if not samples:
        return solution
    drawn = [posterior.images(draw) for draw in found.draws.unbind(1)]
    solution = with_draws(solution, torch.stack(drawn, 1), samples, prior)
    return replace(solution, samples=torch.stack(list(map(keep_known, drawn[:samples])), 1))


def _refine_parameters(
    problem: Problem, posterior: Posterior, alpha: Tensor | None
) -> tuple[Posterior, Tensor | None]:
    """The posterior at a better α, and that α, if the operator is linear in it."""
    operator = problem.operator
    if not isinstance(operator, LinearParametric) or alpha is None:
        return posterior, alpha
    if isinstance(operator, BlindBlur):
        alpha = estimate_blur(posterior, operator, alpha)
    else:
        _, alpha, _ = annealing.estimate_unknowns(posterior, operator, alpha)
    return replace(posterior, problem=problem.given(alpha)), alpha


def _retry_nonlinear(
    posterior: Posterior, found: Estimate, by_messages: Tensor
) -> tuple[dict[str, Tensor], Tensor]:
    """Under a nonlinear T, replace estimates by others that fit y better.

    Where T is flat, as a saturated sensor is, nothing pulls a stray estimate back. Returns the rows
    of each method, and those that are still astray.
    """

    def misfit_of(part: Posterior, x: Tensor) -> Tensor:
        return part.problem.residual(part.images(x)).norm(dim=1).nan_to_num(torch.inf)

    least, allowed = misfit_of(posterior, found.x), ASTRAY * misfit_of(posterior, posterior.start)
    by_messages = by_messages.clone()

    def retry(method: str, model: Posterior, wanted: Tensor, reach: float = 1) -> None:
        if len(rows := numbers_of(wanted)):
            other = estimate(method, part := model.take(rows), found.draws.shape[1], reach)
            error = misfit_of(part, other.x)
            better = error < least[rows]
            for old, new in zip((*found, least), (*other, error), strict=True):
                old[rows[better]] = new[better]
            by_messages[rows[better]] = method == "message-passing"

    annealed, problem = ~by_messages, posterior.problem
    below_black = problem.forward(posterior.images(posterior.start - 1))
    operator = Dithered(problem.operator, clamped=not below_black.isfinite().all())
    dithered = replace(posterior, problem=replace(problem, operator=operator))
    soft = sharp = Linearisation(posterior, posterior.start)
    if (sharp.is_responsive.sum(1) < RESPONSIVE_SHARE * sharp.measured.shape[1]).any():
        soft = Linearisation(dithered, posterior.start)
    is_flat = sharp.is_responsive.sum(1) < RESPONSIVE_SHARE * soft.is_responsive.sum(1)
    # Uneven slopes can hide that the operator beneath them is incoherent.
    # One that mostly measures brightness is not, and message passing would fit y with no image.
    white = torch.ones_like(posterior.start)
    gain = brightness_gain(soft.times, white).where(is_flat, brightness_gain(sharp.times, white))
    mixes = mixes_all_pixels(posterior) & (gain < DOMINANT)
    retry("message-passing", dithered, mixes & is_flat)
    retry("message-passing", posterior, mixes & ~is_flat & annealed)
    retry("annealing", dithered, is_flat & ~mixes, REACHES[0])
    retry("annealing", posterior, (least > allowed) & ~annealed)
    for reach in REACHES:
        retry("annealing", posterior, least > allowed, reach)
    return {"message-passing": by_messages, "annealing": ~by_messages}, least > allowed


def _judge(
    posterior: Posterior, prior: Prior, x: Tensor, z: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """x, the rows that misfit the prior, and those that `tv` has replaced. Pairs are spared."""
    strain = x.new_zeros(len(x))
    if len(posterior.sources) > 1:
        return x, strain.bool(), strain.bool()
    if z is not None and isinstance(prior.gaussian, Gaussian):
        strain = misfit.latent_strain(prior.gaussian, x, z)
    refused, beyond_any_image = misfit.leaves_an_image(posterior, x)
    # The denoiser knows edges as well as faces, so an unlikely image suffers only in a hole.
    in_a_hole = (strain > misfit.IMPOSSIBLE_LATENT) & isinstance(posterior.problem.operator, Mask)
    refused = refused | beyond_any_image
    unsafe = (refused | in_a_hole) & posterior.linear
    if (unsafe & beyond_any_image).any():
        unsafe &= ~beyond_any_image | misfit.could_be_halved(posterior.problem, x)
    if len(rows := numbers_of(unsafe)):
        part = posterior.problem.take(rows)
        by_tv = cross_validated_tv(part, prior)
        # If `tv` cannot explain such a y either, it is mostly noise, which `tv` would follow.
        explains = 2 * part.residual(by_tv).norm(dim=1) < part.residual(x[rows]).norm(dim=1)
        unsafe[rows] = explains | ~beyond_any_image[rows]
        x = where_rows(unsafe, x.index_copy(0, rows, by_tv), x)
    return x, refused | (strain > misfit.UNLIKELY_LATENT), unsafe


def _is_in_range(
    problem: Problem, posterior: Posterior, outline: Solution, noise: Tensor
) -> Tensor:
    """Whether G(z) explains many more measurements than it has unknowns, up to a faint noise."""
    if outline.z is None:
        return torch.zeros_like(noise, dtype=torch.bool)
    count, unknowns = problem.measurement_count(), outline.z.shape[1]
    spare, generated = (count - unknowns).clamp(min=1), posterior.images(posterior.start)
    share = problem.given(outline.alpha).relative_residual(generated) * (count / spare).sqrt()
    is_noise = (share < NOISY_RESIDUAL) & (outline.residual / spare.sqrt() < 1.1 * noise)
    is_exact = share < EXACT_RESIDUAL
    if gram := posterior.gram:  # A wide blur leaves little of even a large error.
        residual, y = posterior.problem.residual(generated), flat(problem.y)
        is_small = gram.least_norm(residual) < EXACT_RESIDUAL * gram.least_norm(y)
        is_exact &= is_small | ~gram.helps[:, 0]
    return (is_noise & (count >= 4 * unknowns)) | (is_exact & (count >= 2 * unknowns))


def _status(searched: Status, refined: bool, unlikely: bool) -> Status:
    """What the search reports still holds, unless it failed and the refinement did not."""
    if refined and unlikely:
        return Status.MISFIT
    return Status.CONVERGED if refined and searched == Status.DIVERGED else searched
