"""How strongly each direction of z moves the image: BFGS's first model of the objective."""

from functools import lru_cache

import torch
from torch import Tensor

from ganprior.objectives.objective import differentiate
from ganprior.priors import Prior, Product
from ganprior.runtime.batching import in_passes
from ganprior.runtime.seeds import stream

# When a prior is trained, and when a solver finds that it has none.
MANY_PROBES, FEW_PROBES = 4096, 128
# In probes' worth of the mean curvature. A few probes show only the strong directions.
RIDGE = 16


@lru_cache(maxsize=4)
def inverse_curvature(prior: Prior, device: torch.device) -> Tensor:
    if isinstance(prior, Product):
        parts = (inverse_curvature(part, device) for part in (prior.first, prior.second))
        return torch.block_diag(*parts)
    if prior.inverse_curvature is None:
        return measure_inverse_curvature(prior, FEW_PROBES)
    return prior.inverse_curvature


def measure_inverse_curvature(prior: Prior, probes: int = MANY_PROBES) -> Tensor:
    """(E[JᵀJ] + ridge)⁻¹ for the generator's Jacobian J, (k, k), with a mean diagonal of 1."""
    draws = stream("curvature")
    z = torch.randn(probes, prior.latent_dim, generator=draws).to(prior.device)

    def pull_back(rows: Tensor) -> tuple[Tensor, Tensor]:
        noise = torch.randn(len(rows), *prior.image_shape, generator=draws).to(prior.device)
        return differentiate(lambda z: (prior(z) * noise).flatten(1).sum(1), z[rows])

    pulls = in_passes(pull_back, probes, prior)[1].nan_to_num().double()
    curvature = pulls.T @ pulls
    curvature.diagonal().add_(RIDGE / probes * curvature.diagonal().mean() + 1e-30)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(curvature))
    return (inverse / inverse.diagonal().mean()).float()
