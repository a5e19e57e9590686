"""Which preconditioner a linear operator gets, if it needs one."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ganprior.operators import Identity, Mask, Weighted
from ganprior.optim.conjugate_gradient import LinearMap, roughly_solve
from ganprior.posterior.gram import Gram
from ganprior.posterior.model import BROADEST, Linearisation, Posterior
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import by_row, flat, mean_square, numbers_of

# Up to so many measurements, JJᵀ is factorised: in a second or two. An image has its DCT, which is
# nearly as good, so it must be smaller and have one operator for all rows.
MOST_FACTORISED, MOST_FACTORISED_PIXELS = 2048, 1024
# Random values from which a spectrum is estimated, in up to so many draws.
SPECTRUM_VALUES, MOST_DRAWS = 2**15, 8
# An operator is well conditioned if so many plain steps leave this share of a random target, under
# this ridge. A Gaussian matrix is, up to 0.6 measurements for each pixel.
TRIAL_STEPS, LEFT, RIDGE = 8, 0.2, 1e-4


def conditioned(posterior: Posterior) -> Posterior:
    """With its `gram`, where one can be had."""
    problem = posterior.problem
    if (
        not posterior.linear
        or len(posterior.sources) > 1
        or isinstance(problem.operator, Identity | Mask)
    ):
        return posterior
    jacobian = Linearisation(posterior, posterior.start)
    count, is_image = jacobian.measured.shape[1], problem.gives_images
    if not (is_image or count <= MOST_FACTORISED):
        return posterior
    left = _left_by_solving(jacobian)
    needs_help = left > LEFT
    draws = range(max(1, min(MOST_DRAWS, SPECTRUM_VALUES // count)))
    broad = torch.full_like(left, BROADEST)

    def measured_images(jacobian: Linearisation) -> Tensor:
        return torch.stack([jacobian.times(posterior.draw(broad, "gram", n)) for n in draws])

    if not is_image and not needs_help.any():
        return posterior
    is_small = problem.operator.is_shared and count <= MOST_FACTORISED_PIXELS
    if not is_image or (is_small and needs_help.all()):
        owned = needs_help[:, 0] & (problem.operator.images is not None)
        rows = numbers_of(owned if owned.any() else needs_help[:1, 0])
        factors = (factorised(problem, row, jacobian.is_responsive[row]) for row in rows)
        owners = (owned.cumsum(0) - 1).relu()
        gram = Gram.of_factors(factors, owners, measured_images(jacobian), needs_help)
        return replace(posterior, gram=gram)
    whole = Linearisation(replace(posterior, problem=_without_gaps(problem)), posterior.start)
    white = torch.stack([whole.times(posterior.noise(posterior.start, "gram", n)) for n in draws])
    gram = Gram.of_image(problem.y.shape[1:], white, measured_images(whole), needs_help)
    if needs_help.any():
        gram = replace(gram, helps=needs_help & (_left_by_solving(jacobian, gram) < left))
    return replace(posterior, gram=gram)


def is_ill_conditioned(jacobian: Linearisation) -> Tensor:
    """For each row, (R, 1)."""
    return _left_by_solving(jacobian) > LEFT


def _left_by_solving(jacobian: Linearisation, gram: Gram | None = None) -> Tensor:
    """‖b − Kw‖ / ‖b‖ after the trial steps on K = JJᵀ + ρI, for random signs b."""
    ridge, target = RIDGE * jacobian.gain, jacobian.probe("trial")

    def times(u: Tensor) -> Tensor:
        return ridge * u + jacobian.times(jacobian.transposed(u))

    precondition = gram.inverse(gram.gains + ridge) if gram else lambda u: u
    found = roughly_solve(times, target, TRIAL_STEPS, precondition)
    return (mean_square(target - times(found)) / mean_square(target)).sqrt()


def _without_gaps(problem: Problem) -> Problem:
    """Measurements that are left out would smear the spectrum of all the others."""
    if not isinstance(operator := problem.operator, Weighted):
        return problem
    weights = operator.weights
    weights = weights.where(weights != 0, by_row(weights.flatten(1).amax(1), weights))
    return replace(problem, operator=replace(operator, weights=weights))


def factorised(
    problem: Problem, row: Tensor, responsive: Tensor, covariance: LinearMap = lambda x: x
) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues and the eigenvectors of one row's JCJᵀ, (N,) and (N, N).

    Only the `responsive` measurements, (N,), are worked on: in k-space, often a quarter.
    """
    units, live = torch.eye(len(responsive), device=problem.device), numbers_of(responsive)

    def columns(numbers: Tensor) -> tuple[Tensor]:
        copies = problem.take(row.expand(len(numbers)))
        return (copies.forward(covariance(copies.adjoint(units[live[numbers]])))[:, live],)

    (matrix,) = in_passes(columns, live, problem.shape, pad=False)
    gains, vectors = (each.float() for each in torch.linalg.eigh(matrix.double()))
    vectors = units.new_zeros(len(units), len(live)).index_copy(0, live, vectors)
    return pad(gains, (len(units) - len(live), 0)), torch.cat([units[:, ~responsive], vectors], 1)


def factorised_values(problem: Problem) -> int:
    """The most that `conditioned` stores for each image."""
    count = flat(problem.y).shape[1]
    is_own = problem.operator.images is not None and not problem.gives_images
    return count**2 if is_own and count <= MOST_FACTORISED else 0
