"""A quantiser's bins, as the Gaussian measurements that would move an estimate alike."""

import math

from torch import Tensor

from ganprior.objectives.likelihoods import log_normal_mass
from ganprior.operators import Quantiser
from ganprior.posterior.linearisation import Linearisation
from ganprior.posterior.model import Covariance
from ganprior.runtime.rows import flat

LOG_ROOT_TAU = math.log(math.tau) / 2


def as_gaussian(
    near: Linearisation, covariance: Covariance, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """A residual and a variance for each measurement, by matching two moments (Minka 2001).

    Args:
        noise: The variance of the noise before the rounding, (R, 1).
    """
    problem, probe = near.inference.problem, near.probe()
    assert isinstance(problem.operator, Quantiser)
    doubt = near.mean(probe * near.times(covariance(near.transposed(probe))))
    spread = (doubt + noise).sqrt()
    edges = (flat(edge.expand_as(problem.y)) for edge in problem.operator.bin_of(problem.y))
    low, high = ((edge - near.measured) / spread for edge in edges)
    mass = log_normal_mass(low, high) + LOG_ROOT_TAU
    at_low, at_high = ((-edge.square() / 2 - mass).clamp(-30, 4).exp() for edge in (low, high))
    pull = at_low - at_high
    curvature = (high * at_high - low * at_low + pull.square()).clamp(1e-4, 1)
    return spread * pull / curvature, (spread.square() / curvature - doubt).maximum(noise)
