"""Two signs that the measured image is not of the kind that the prior knows."""

import torch
from torch import Tensor

from ganprior.operators import Quantiser
from ganprior.posterior.inference import Inference
from ganprior.posterior.linearisation import Linearisation, power
from ganprior.priors import Prior
from ganprior.runtime.dct import inverse_dct

# Limits on the mean z² and on the outline's distance, which are about 1 for a typical image.
STRANGE_LATENT, ALIEN_LATENT = 3.0, 6.0
STRANGE_OUTLINE = 2.0
WAVES = 4
# Noise passes each of these less than once in 5,000 times.
UNLIKELY_BRIGHTNESS, UNLIKELY_WAVES = 14, 48
VISIBLE = 0.03


def is_strange(prior: Prior, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """Whether G had to strain to come near x, and the Gaussian model finds its outline unlikely.

    The second answer is whether that is beyond doubt.
    """
    gaussian, centred = prior.gaussian, x - prior.gaussian.mean
    sigma = (gaussian.principal_variances.max().sqrt() / 2).expand(len(x))
    distance = (centred * (centred - gaussian.wiener(centred, sigma))).mean((1, 2, 3))
    outline = distance / gaussian.denoising_error(sigma).flatten().square()
    strain = z.square().mean(1) * (outline > STRANGE_OUTLINE)
    return strain > STRANGE_LATENT, strain > ALIEN_LATENT


def is_refused(inference: Inference, x: Tensor) -> Tensor:
    """Whether what x leaves unexplained is a visible, smooth image, which noise would not be."""
    problem, near = inference.problem, Linearisation(inference, x.flatten(1))
    residual = near.residual(x.flatten(1))
    if isinstance(problem.operator, Quantiser):  # Only what lies outside its bin is unexplained.
        residual = problem.forward(problem.operator.keep_known(x, problem.y)) - near.measured
    visible = (power(residual) > power(near.times(torch.full_like(near.point, VISIBLE))))[:, 0]
    if not visible.any():
        return visible

    def agreement(down: int, across: int) -> Tensor:
        """With one smooth wave. For noise, this is χ² with one degree of freedom."""
        wave = torch.zeros_like(x)
        wave[..., down, across] = 1
        products = residual * near.times(inverse_dct(wave).flatten(1))
        return (products.sum(1).square() / products.square().sum(1)).nan_to_num()

    scores = torch.stack([agreement(i, j) for i in range(WAVES) for j in range(WAVES)])
    smooth = (scores[0] > UNLIKELY_BRIGHTNESS) | (scores.sum(0) > UNLIKELY_WAVES)
    beyond_any_image = near.mean(residual.square()) > 4 * near.gain
    return visible & (smooth | beyond_any_image[:, 0])
