"""How strongly each direction of z moves the image: BFGS's first model of an objective."""

from functools import lru_cache

import torch
from torch import Tensor

from ganprior.priors.prior import Prior, Product
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import differentiate
from ganprior.runtime.seeds import stream

# Training can afford many probes. Without a stored curvature, a solver spends one search's worth.
MANY_PROBES, FEW_PROBES = 4096, 128
# In probes' worth of the mean curvature. A few probes show only the strong directions.
RIDGE = 16


@lru_cache(maxsize=4)
def inverse_curvature(prior: Prior, device: torch.device) -> Tensor:
    """The prior's own, or else a rough one."""
    if isinstance(prior, Product):
        parts = (inverse_curvature(part, device) for part in (prior.first, prior.second))
        return torch.block_diag(*parts)
    if prior.inverse_curvature is None:
        return measure_inverse_curvature(prior, FEW_PROBES).to(device)
    return prior.inverse_curvature


def measure_inverse_curvature(prior: Prior, probes: int = MANY_PROBES) -> Tensor:
    """(E[JᵀJ] + ridge)⁻¹ for the generator's Jacobian J, (k, k), with a mean diagonal of 1.

    For white noise v, Jᵀv has the covariance JᵀJ, so each probe costs one backward pass.
    """
    draws, shape = stream("curvature"), prior.fixed_shape
    z = torch.randn(probes, prior.latent_dim, generator=draws).to(prior.device)

    def probe(rows: Tensor) -> tuple[Tensor, Tensor]:
        noise = torch.randn(len(rows), *shape, generator=draws).to(z.device)
        return differentiate(lambda z: (prior(z) * noise).flatten(1).sum(1), z[rows])

    gradients = in_passes(probe, z, shape)[1].nan_to_num().double()
    curvature = gradients.T @ gradients
    curvature.diagonal().add_(RIDGE / probes * curvature.diagonal().mean() + 1e-30)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(curvature))
    return (inverse / inverse.diagonal().mean()).float()
