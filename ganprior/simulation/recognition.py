"""Whether a damaged image is of the kind that a prior of one size knows.

It compares the likelihoods of two Gaussian models: the prior's, and that of photographs at any
contrast. Both see only a grey thumbnail, which noise, blur and rounding hardly change.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ganprior.files.page import LUMA
from ganprior.priors import Gaussian, Prior
from ganprior.priors.stationary import NATURAL

# A cell's side, in the prior's pixels. Finer ones mistake blur for another kind of image.
CELL = 4
# Each model takes the likeliest of these variances for the cells' noise, and that of photographs
# the likeliest of these factors on its covariance.
NOISE_VARIANCES, CONTRASTS = torch.logspace(-5, -1, 13), torch.logspace(-3, 2, 21)
# Of a shift in brightness, since clipped noise lifts a black background.
OFFSET_VARIANCE = 0.02
# Under noise, holes or shrinking, 95% of validation faces and digits are above 17, and 95% of
# photographs of their sizes below 0.
LEAST_EVIDENCE = 10


def fits(prior: Prior, y: Tensor, missing: np.ndarray | None = None) -> bool:
    """y is (C, H, W), at the prior's size or shrunk from it. `missing`, (H, W), marks its holes."""
    has_colour = bool((y != y[:1]).any())
    if has_colour and prior.fixed_shape[0] == 1:
        return False
    return evidence(prior, y, missing) > LEAST_EVIDENCE


def evidence(prior: Prior, y: Tensor, missing: np.ndarray | None = None) -> float:
    """log p(thumbnail | the prior) − log p(thumbnail | photographs)."""
    known = torch.ones_like(y[:1]) if missing is None else torch.from_numpy(~missing[None]).float()
    side = min(prior.fixed_shape[-1] // CELL, y.shape[-1])
    weights = _thumbnail(known[None], side)[0]
    seen = weights > 0
    cells = (_thumbnail((y * known)[None], side)[0] / weights)[seen]

    def log_likelihood(model: Gaussian, contrasts: Tensor) -> float:
        mean, covariance = _of_thumbnails(model, side)
        spectrum, axes = torch.linalg.eigh(covariance[seen][:, seen] + OFFSET_VARIANCE)
        power = ((cells - mean[seen]) @ axes).square()
        variances = contrasts[:, None, None] * spectrum.relu() + NOISE_VARIANCES[:, None]
        return -float((power / variances + variances.log()).sum(2).min()) / 2

    photographs = NATURAL.at((1, *prior.fixed_shape[1:]), y.device)
    return log_likelihood(prior.part("gaussian"), torch.ones(1)) - log_likelihood(
        photographs, CONTRASTS
    )


def _thumbnail(x: Tensor, side: int) -> Tensor:
    """(B, C, H, W) → the grey means of its cells, (B, side²)."""
    grey = torch.einsum("bchw,c->bhw", x, x.new_tensor(LUMA)) if x.shape[1] == 3 else x[:, 0]
    return adaptive_avg_pool2d(grey, side).flatten(1)


@lru_cache(maxsize=4)
def _of_thumbnails(model: Gaussian, side: int) -> tuple[Tensor, Tensor]:
    """Aμ and AΣAᵀ on the CPU, where A makes the thumbnail."""
    images = model.mean.new_zeros(side**2, *model.image_shape).requires_grad_()
    with torch.enable_grad():
        (rows,) = torch.autograd.grad(_thumbnail(images, side).trace(), images)
    covariance = _thumbnail(model.covariance_times(rows), side)
    return _thumbnail(model.mean[None], side)[0].cpu(), covariance.cpu()
