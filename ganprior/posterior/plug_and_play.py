"""Plug-and-play ADMM (Venkatakrishnan, Bouman and Wohlberg 2013), for a denoiser alone.

Annealed chains add strong noise, which only a denoiser that knows the whole image can undo. This
adds none, so it suits any denoiser. Its constants were chosen on crops of validation photographs,
with three of scikit-image's denoisers.
"""

import torch
from torch import Tensor

from ganprior.operators import Identity
from ganprior.posterior.annealing import estimate_unknowns
from ganprior.posterior.model import Linearisation, Posterior
from ganprior.posterior.saved_noise import noise_in

# σ falls geometrically from the first value to the last, or to the noise level if that is higher.
STEPS, FIRST_SIGMA, LAST_SIGMA = 20, 0.15, 0.05
# A denoiser smooths a little more than the prior that it stands for, so the data count double.
DATA_WEIGHT = 2
# The dual variable forgets slowly, which steadies a denoiser that is no proximal operator.
DUAL_MEMORY = 0.95
# Of conjugate gradients, for the first estimate and in each step.
FIRST_SOLVE_STEPS, SOLVE_STEPS = 40, 8


def plug_and_play(posterior: Posterior) -> tuple[Tensor, Tensor]:
    """The estimate and the noise's deviation s, (B, 1). From the Gaussian estimate, it repeats

    v ← argmin ‖y − Tv‖²/s² + ‖v − (x − u)‖²/σ²,  u ← u + v − x,  x ← D(v + u, σ).
    """
    y, jacobian = posterior.problem.y, Linearisation(posterior, posterior.start)
    if y.ndim == 4 and not y.is_complex():
        noise = noise_in(y.where(jacobian.observed.view_as(y), torch.nan)).view(-1, 1)
    else:
        noise, _ = estimate_unknowns(posterior)
    if isinstance(posterior.problem.operator, Identity):
        return posterior.denoise(y.flatten(1), noise.clamp(min=1e-3)), noise

    def covariance(v: Tensor) -> Tensor:
        return posterior.covariance_times(v, torch.ones_like(noise))

    variance = noise.square() / DATA_WEIGHT + 1e-6 * jacobian.gain
    weights = jacobian.solve(covariance, variance, jacobian.residual(), FIRST_SOLVE_STEPS)
    x = posterior.start + covariance(jacobian.transposed(weights))
    dual, last = (
        torch.zeros_like(x),
        (noise / jacobian.gain.clamp(min=1).sqrt()).clamp(min=LAST_SIGMA),
    )
    for step in reversed(range(STEPS)):
        sigma = last * (FIRST_SIGMA / last).clamp(min=1) ** (step / (STEPS - 1))
        jacobian, centre = Linearisation(posterior, x), x - dual
        ridge = variance / sigma.square()
        weights = jacobian.solve(lambda v: v, ridge, jacobian.residual(centre), SOLVE_STEPS)
        fitted = centre + jacobian.transposed(weights)
        dual = DUAL_MEMORY * (dual + fitted - x)
        x = posterior.denoise(fitted + dual, sigma)
    return x, noise
