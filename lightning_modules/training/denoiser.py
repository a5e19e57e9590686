"""The stage that trains the denoiser that `auto` uses."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric

from ganprior.priors import Denoiser, Prior
from ganprior.runtime.rows import by_row
from ganprior.runtime.seeds import derive_seed, seeded_weights, stream
from lightning_modules.data.batches import images_in
from lightning_modules.evaluation.metrics import psnr
from lightning_modules.reporting import keys
from lightning_modules.settings import DenoiserSettings, as_settings
from lightning_modules.training.unet_module import UNetModule, clipped_error

MEDIAN_SIGMA, SIGMA_SPREAD = 0.14, 0.85
SIGMA_RANGE = 0.002, 20.0


class DenoisingModule(UNetModule):
    """Trains `denoiser`. Validation logs its mean PSNR, under white noise of every level.

    Args:
        settings: Or its fields, as a dictionary. By default, those of `DenoiserSettings()`.
        seed: Fixes the initial weights and the noise.
    """

    denoiser: nn.Module

    def __init__(self, settings: DenoiserSettings | dict[str, Any] | None, seed: int) -> None:
        super().__init__(keys.DENOISER_LOSS)
        self.settings, self.seed = as_settings(DenoiserSettings, settings), seed
        # As plain values, so that a checkpoint loads with `weights_only`.
        self.save_hyperparameters({"settings": asdict(self.settings), "seed": seed})
        self.psnr = MeanMetric(nan_strategy="disable")

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        return self.denoiser(noisy, sigma)

    def validation_step(self, batch: Any) -> None:
        self.psnr.update(scores := denoising_psnr(self.denoiser, images_in(batch)))
        self.log(keys.DENOISER_PSNR, self.psnr, batch_size=len(scores))


class DenoiserModule(DenoisingModule):
    """Learns to remove white noise of any level, by correcting the Gaussian model of `prior`."""

    def __init__(
        self, prior: Prior, settings: DenoiserSettings | dict[str, Any] | None = None, seed: int = 0
    ) -> None:
        super().__init__(settings, seed)
        self.gaussian = prior.part("gaussian")
        with seeded_weights("denoiser", seed):
            self.denoiser = Denoiser(self.gaussian, self.settings.width)

    def loss(self, x: Tensor, number: int) -> Tensor:
        seed = derive_seed("denoiser", self.seed, number, self.global_rank)
        draws = torch.Generator(self.device).manual_seed(seed)
        if self.settings.mirror:
            x = torch.cat([x[::2], x[1::2].flip(3)])
        noisy, sigma = with_noise(x, draws)
        estimate = self.denoiser(noisy, sigma)
        return (clipped_error(estimate, x) / self.gaussian.denoising_error(sigma)).square().mean()


def noise_levels(count: int, draws: torch.Generator, median: float, spread: float) -> Tensor:
    """Values of σ that are log-logistic, and spread evenly over a batch."""
    where: Any = {"generator": draws, "device": draws.device}
    quantiles = (torch.randperm(count, **where) + torch.rand(count, **where)) / count
    return (median * (spread * quantiles.logit()).exp()).clamp(*SIGMA_RANGE)


def with_noise(x: Tensor, draws: torch.Generator) -> tuple[Tensor, Tensor]:
    """Noisy images and their σ."""
    sigma = noise_levels(len(x), draws, MEDIAN_SIGMA, SIGMA_SPREAD).to(x.device)
    noise = torch.randn(x.shape, generator=draws, device=draws.device).to(x.device)
    return x + by_row(sigma, x) * noise, sigma


def denoising_psnr(denoiser: Callable[[Tensor, Tensor], Tensor], images: Tensor) -> Tensor:
    """For each image, in float32, and under the same noise every time."""
    with torch.autocast(images.device.type, enabled=False):
        noisy, sigma = with_noise(images, stream("validation"))
        return psnr(denoiser(noisy, sigma).clamp(0, 1), images)
