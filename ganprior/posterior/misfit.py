"""Two signs that the measured image is not of the kind that the prior knows."""

import torch
from torch import Tensor

from ganprior.operators import Quantiser
from ganprior.posterior.model import Linearisation, Posterior
from ganprior.priors import Gaussian
from ganprior.problem import Problem
from ganprior.runtime.dct import inverse_dct
from ganprior.runtime.rows import energy, flat, mean_square

# Limits on the mean z² and on the Mahalanobis distance, which are about 1 for a typical image.
# Under the face prior, 11 digits in 12 exceed both unlikely limits, and up to 1 face in 60.
UNLIKELY_LATENT, IMPOSSIBLE_LATENT, UNLIKELY_OUTLINE = 2.5, 6.0, 2.0
# The smoothest WAVES × WAVES cosines are tried. Noise passes each limit less than once in 5,000.
WAVES, UNLIKELY_BRIGHTNESS, UNLIKELY_WAVES = 4, 14, 48
# A residual below that of so small a change of brightness is not worth a warning.
VISIBLE = 0.03


def latent_strain(gaussian: Gaussian, x: Tensor, z: Tensor) -> Tensor:
    """The mean z², where the Gaussian model also finds the outline of x unlikely; otherwise 0."""
    return z.square().mean(1) * has_unlikely_outline(gaussian, x)


def has_unlikely_outline(gaussian: Gaussian, x: Tensor) -> Tensor:
    """For each image, by the Mahalanobis distance of its coarsest features."""
    centred = x - gaussian.mean
    sigma = (gaussian.principal_variances.max().sqrt() / 2).expand(len(x))
    distance = (centred * (centred - gaussian.wiener(centred, sigma, low_precision=True))).mean(
        (1, 2, 3)
    )
    return distance > UNLIKELY_OUTLINE * gaussian.denoising_error(sigma).flatten().square()


def leaves_an_image(posterior: Posterior, x: Tensor) -> tuple[Tensor, Tensor]:
    """Whether what x leaves unexplained is a visible, smooth image, which noise would not be.

    And whether it is more than any image on [0, 1] could explain.
    """
    problem, jacobian = posterior.problem, Linearisation(posterior, x.flatten(1))
    residual = jacobian.residual(x.flatten(1))
    if isinstance(problem.operator, Quantiser):  # Only what lies outside its bin is unexplained.
        residual = problem.forward(problem.operator.keep_known(x, problem.y)) - jacobian.measured
    faint = jacobian.times(torch.full_like(jacobian.point, VISIBLE))
    visible = (mean_square(residual) > mean_square(faint))[:, 0]
    beyond_any_image = visible & (jacobian.mean(residual.square()) > 4 * jacobian.gain)[:, 0]
    # A prior for any size knows no kind of image that x could fail to be.
    if not visible.any() or posterior.is_local:
        return torch.zeros_like(visible), beyond_any_image

    def agreement(down: int, across: int) -> Tensor:
        """With one smooth wave. For noise, this is χ² with one degree of freedom."""
        wave = torch.zeros_like(x)
        wave[..., down : down + 1, across : across + 1] = 1
        products = residual * jacobian.times(inverse_dct(wave).flatten(1))
        return (products.sum(1).square() / products.square().sum(1)).nan_to_num()

    scores = torch.stack([agreement(i, j) for i in range(WAVES) for j in range(WAVES)])
    smooth = (scores[0] > UNLIKELY_BRIGHTNESS) | (scores.sum(0) > UNLIKELY_WAVES)
    return visible & smooth, beyond_any_image


def could_be_halved(problem: Problem, x: Tensor) -> Tensor:
    """For a linear T, false where no image v on [0, 1] leaves half of x's residual r.

    By duality, ‖r‖·‖y − Tv‖ ≥ rᵀy − Σ max(Tᵀr, 0).
    """
    residual = problem.residual(x)
    bound = (residual * flat(problem.y)).sum(1) - flat(problem.adjoint(residual)).relu().sum(1)
    return 2 * bound < energy(residual)
