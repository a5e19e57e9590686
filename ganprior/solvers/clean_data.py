"""What a few measurements without noise determine, however faintly.

A blur leaves some detail a million times weaker, which is still above float32's rounding. No
iterative step reaches that, but the Gaussian update x + ΣTᵀ(TΣTᵀ + λI)⁻¹(y − Tx) in float64 does.
"""

import torch
from torch import Tensor

from ganprior.posterior.conditioning import is_ill_conditioned
from ganprior.posterior.model import Linearisation, Posterior
from ganprior.runtime.rows import flat, mean_square, numbers_of
from ganprior.solvers.linear import as_matrices, solve_with_ridge

# Of T and of TΣTᵀ, which is then factorised in a few seconds. That is a blur of 64 × 64 pixels.
MOST_ENTRIES = 2**24
# Against the gain: an estimate of the noise that may be all texture, and noise that counts as none.
FAINT_NOISE, NO_NOISE = 5e-3, 3e-4
# Against the model's. Noise passes for contrast too, and would then be magnified.
MOST_CONTRAST = 10
# Of the bound on the noise's variance, since that holds detail too. It earns 0.6 dB on a texture.
NOISE_SHARE = 0.25
# Of Σ's mean variance, added to every pixel's. x errs even where no training image varied, and Σ
# alone would explain that by huge changes elsewhere, which costs digits up to 20 dB.
VARIANCE_FLOOR = 1e-3


def with_faint_detail(posterior: Posterior, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """x, (B, n), and the noise, (B, 1), both improved where an ill-conditioned T has clean data."""
    problem, gram = posterior.problem, posterior.gram
    count = flat(problem.y).shape[1]
    if gram is None or count * max(count, x.shape[1]) > MOST_ENTRIES:
        return x, noise
    jacobian = Linearisation(posterior, x)
    scale, x, noise = jacobian.gain.sqrt(), x.clone(), noise.clone()
    if not (faint := noise < FAINT_NOISE * scale).any():
        return x, noise
    rows, probe = numbers_of(faint & is_ill_conditioned(jacobian)), jacobian.probe("clean")
    for part in rows.split(1 if problem.operator.images else len(x)) if len(rows) else ():
        updated, most = _updated(posterior.take(part), x[part], probe[part])
        is_clean = most < NO_NOISE * scale[part]
        x[part] = updated.where(is_clean, x[part])
        noise[part] = most.where(is_clean, noise[part])
    return x, noise


def _updated(posterior: Posterior, x: Tensor, probe: Tensor) -> tuple[Tensor, Tensor]:
    """For rows that share T: x, moved to fit y, and the most that the noise's deviation can be."""
    gaussian = posterior.sources[0].gaussian
    matrix, cross = as_matrices(posterior.problem, gaussian)
    cross += VARIANCE_FLOOR * gaussian.variances.sum() / x.shape[1] * matrix
    signal, residual = matrix @ cross.T, flat(posterior.problem.y) - x.double() @ matrix.T
    # With no ridge, K⁻¹ passes what T measures most faintly, where little but noise can be.
    both = torch.cat([residual, probe])
    weights, unit_noise = solve_with_ridge(signal, both, both.new_zeros(len(both)))[0].chunk(2)
    variance = mean_square(weights) / mean_square(unit_noise)
    contrast = (residual * weights).mean(1).clamp(max=MOST_CONTRAST)
    ridge = (NOISE_SHARE * variance[:, 0] / contrast).nan_to_num()
    weights, _ = solve_with_ridge(signal, residual, ridge)
    return (x + weights @ cross).clamp(0, 1).float(), posterior.within_limits(
        variance.sqrt().float()
    )
