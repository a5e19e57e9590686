"""Image quality on [0, 1]: (estimate, truth), each (B, C, H, W) → a value for each image."""

import torch
from torch import Tensor
from torchmetrics.functional.image import (
    peak_signal_noise_ratio,
    structural_similarity_index_measure,
)

from ganprior.operators import grey
from ganprior.runtime.rows import energy, where_rows

PSNR_CAP = 100
SSIM_RADIUS = 5
DEVIATIONS_IN_90 = 1.645


def mse(estimate: Tensor, truth: Tensor) -> Tensor:
    return (estimate - truth).square().mean((1, 2, 3))


def psnr(estimate: Tensor, truth: Tensor) -> Tensor:
    """In dB, capped so that an exact image leaves a mean finite."""
    decibels = peak_signal_noise_ratio(estimate, truth, 1.0, reduction="none", dim=(1, 2, 3))
    return decibels.clamp(max=PSNR_CAP)


def ssim(estimate: Tensor, truth: Tensor) -> Tensor:
    """Gaussian SSIM without the border that padding invents, as papers report it."""
    border = SSIM_RADIUS if min(truth.shape[2:]) > 2 * SSIM_RADIUS else 0
    height, width = truth.shape[2:]
    with torch.autocast(truth.device.type, enabled=False):
        _, similarity = structural_similarity_index_measure(
            estimate, truth, data_range=1.0, return_full_image=True
        )
    return similarity[..., border : height - border, border : width - border].mean((1, 2, 3))


def luma(x: Tensor) -> Tensor:
    """BT.601's Y, from 16/255 to 235/255, on which super-resolution is scored."""
    return (16 + 219 * (x if x.shape[1] == 1 else grey().to(x.device)(x))) / 255


def coverage(estimate: Tensor, deviation: Tensor, truth: Tensor) -> Tensor:
    """The share of each image's values that lie in their 90% interval."""
    return ((estimate - truth).abs() <= DEVIATIONS_IN_90 * deviation).flatten(1).float().mean(1)


def in_best_order(estimate: Tensor, truth: Tensor) -> Tensor:
    """A mixture does not say which image is first, so pairs, (B, 2, C, H, W), may be swapped."""
    if truth.ndim == 4:
        return estimate
    kept, swapped = (energy(x - truth) for x in (estimate, estimate.flip(1)))
    return where_rows(swapped < kept, estimate.flip(1), estimate)


def all_metrics(estimate: Tensor, truth: Tensor) -> list[list[float]]:
    """PSNR, SSIM and squared error for each image. For a pair, each is the mean of its two."""
    flat = [x.flatten(0, -4) for x in (in_best_order(estimate, truth), truth)]
    return [metric(*flat).view(len(truth), -1).mean(1).tolist() for metric in (psnr, ssim, mse)]
