"""The stage that trains the denoiser that `auto` uses."""

import logging
import math
from copy import deepcopy
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from ganprior.priors import Denoiser, Gaussian, Prior
from ganprior.runtime.rows import by_row
from ganprior.runtime.seeds import derive_seed, seeded_weights, stream
from lightning_modules.evaluation.metrics import psnr
from lightning_modules.reporting import keys
from lightning_modules.settings import DenoiserSettings
from lightning_modules.training.best_prior import PriorFiles
from lightning_modules.training.unet_module import UNetModule, clipped_error

MEDIAN_SIGMA, SIGMA_SPREAD = 0.14, 0.85
SIGMA_RANGE = 0.002, 20.0

log = logging.getLogger(__name__)


class DenoiserModule(UNetModule):
    """Learns to remove white noise of any level from the training images."""

    def __init__(self, prior: Prior, settings: DenoiserSettings, seed: int = 0) -> None:
        super().__init__(keys.DENOISER_LOSS)
        self.gaussian = prior.part("gaussian")
        self.settings = settings
        self.seed = seed
        with seeded_weights("denoiser", seed):
            self.denoiser = Denoiser(self.gaussian, settings.width)

    def loss(self, x: Tensor) -> Tensor:
        seed = derive_seed("denoiser", self.seed, self.global_step, self.global_rank)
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


class BestDenoiser(Callback):
    """Keeps the denoiser that is best on validation images in the prior file."""

    def __init__(self, files: PriorFiles, prior: Prior) -> None:
        self.files = files
        self.prior = prior

    def on_validation_batch_start(  # type: ignore[override]
        self, trainer: Trainer, module: DenoiserModule, batch: Tensor, batch_idx: int
    ) -> None:
        if not trainer.is_global_zero:
            return
        prior = self.prior.to(module.device)
        earlier = self._score(prior.denoiser, batch) if prior.denoiser else -math.inf
        score = self._score(module.denoiser, batch)
        for logger in trainer.loggers:
            logger.log_metrics({keys.DENOISER_PSNR: score}, trainer.global_step)
        log.info(f"Step {trainer.global_step}: validation images are denoised to {score:.2f} dB")
        if score > earlier:
            shared = {
                id(part): prior.gaussian for part in module.modules() if type(part) is Gaussian
            }
            prior.denoiser = deepcopy(module.denoiser, shared)
            prior.info |= {
                "denoiser_steps": trainer.global_step,
                "denoiser_mirror": module.settings.mirror,
                "tuned": False,
            }
            self.files.save_best(prior)

    def _score(self, denoiser: Denoiser, images: Tensor) -> float:
        noisy, sigma = with_noise(images.float(), stream("validation"))
        estimates = denoiser(noisy, sigma).clamp(0, 1)
        return psnr(estimates, images.float()).mean().item()
