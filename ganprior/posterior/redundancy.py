"""More measurements than pixels, and too many to factorise.

JJᵀ is then singular, and a few steps of conjugate gradients are lost in its null space. But the
part of y in that space is noise alone. So it gives the noise's level, and can then be dropped.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ganprior.optim.conjugate_gradient import roughly_solve
from ganprior.posterior.model import Linearisation, Posterior
from ganprior.runtime.rows import mean_square, unflat

# Of conjugate gradients. They do for a Gaussian matrix with twice as many rows as columns.
LEAST_SQUARES_STEPS = 32
# Against the gain. A tall T may still lack rank, and the steps would then magnify their rounding.
RIDGE = 1e-5


def without_redundancy(posterior: Posterior) -> Posterior:
    """Where a linear T is tall: with y projected onto T's range, and with the noise known."""
    problem, pixels = posterior.problem, posterior.start.shape[1]
    if posterior.gram or not posterior.is_plain or problem.measurement_count().max() <= pixels:
        return posterior
    jacobian = Linearisation(posterior, posterior.start)
    if not (is_tall := jacobian.is_tall).any():
        return posterior
    left = _unexplained(jacobian, jacobian.residual()) * is_tall
    unit = _unexplained(jacobian, jacobian.probe("redundancy"))
    noise = (mean_square(left) / mean_square(unit)).sqrt().where(is_tall, 0)
    posterior = replace(posterior, problem=replace(problem, y=problem.y - unflat(left, problem.y)))
    return posterior.with_noise_between(noise, noise.where(is_tall, torch.inf))


def _unexplained(jacobian: Linearisation, b: Tensor) -> Tensor:
    """b − Jx, for the x that minimises its length."""

    def normal(v: Tensor) -> Tensor:
        return jacobian.transposed(jacobian.times(v)) + RIDGE * jacobian.gain * v

    return b - jacobian.times(roughly_solve(normal, jacobian.transposed(b), LEAST_SQUARES_STEPS))
