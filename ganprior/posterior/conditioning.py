"""Which preconditioner a linear operator gets, if it needs one."""

from dataclasses import replace

import torch
from torch import Tensor

from ganprior.operators import Identity, Mask
from ganprior.optim.conjugate_gradient import roughly_solve
from ganprior.posterior.gram import Gram
from ganprior.posterior.model import BROADEST, Linearisation, Posterior
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import mean_square, numbers_of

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
    count, is_image = jacobian.measured.shape[1], problem.y.ndim == 4 and not problem.y.is_complex()
    if not (is_image or count <= MOST_FACTORISED):
        return posterior
    left = _left_by_solving(jacobian)
    needs_help = left > LEFT
    draws = range(max(1, min(MOST_DRAWS, SPECTRUM_VALUES // count)))
    broad = torch.full_like(left, BROADEST)

    def measured_images() -> Tensor:
        return torch.stack([jacobian.times(posterior.draw(broad, "gram", n)) for n in draws])

    if not is_image and not needs_help.any():
        return posterior
    is_small = problem.operator.is_shared and count <= MOST_FACTORISED_PIXELS
    if not is_image or (is_small and needs_help.all()):
        gram = Gram.of_matrix(_gram_matrices(posterior, needs_help[:, 0]), measured_images())
        return replace(posterior, gram=replace(gram, helps=needs_help))
    white = torch.stack(
        [jacobian.times(posterior.noise(posterior.start, "gram", n)) for n in draws]
    )
    gram = Gram.of_image(problem.y.shape[1:], white, measured_images())
    if needs_help.any():
        needs_help &= _left_by_solving(jacobian, gram) < left
    return replace(posterior, gram=replace(gram, helps=needs_help))


def _left_by_solving(jacobian: Linearisation, gram: Gram | None = None) -> Tensor:
    """‖b − Kw‖ / ‖b‖ after the trial steps on K = JJᵀ + ρI, for random signs b."""
    ridge, target = RIDGE * jacobian.gain, jacobian.probe("trial")

    def times(u: Tensor) -> Tensor:
        return ridge * u + jacobian.times(jacobian.transposed(u))

    precondition = gram.inverse(gram.gains + ridge) if gram else lambda u: u
    found = roughly_solve(times, target, TRIAL_STEPS, precondition)
    return (mean_square(target - times(found)) / mean_square(target)).sqrt()


def _gram_matrices(posterior: Posterior, wanted: Tensor) -> Tensor:
    """JJᵀ for the `wanted` rows, and I for the rest. All rows share one if they can."""
    problem = posterior.problem
    units = torch.eye(problem.residual(posterior.images(posterior.start)).shape[1]).to(
        wanted.device
    )

    def of_row(row: Tensor) -> Tensor:
        def columns(numbers: Tensor) -> tuple[Tensor]:
            copies = problem.take(row.expand(len(numbers)))
            return (copies.forward(copies.adjoint(units[numbers])),)

        return in_passes(columns, units, problem.shape, pad=False)[0]

    matrices = units.repeat(problem.operator.images or 1, 1, 1)
    for row in numbers_of(wanted[: len(matrices)]):
        matrices[row] = of_row(row)
    return matrices
