"""Validation keeps the generator that represents unseen images best, in the run's prior file."""

import logging
import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from ganprior import project
from ganprior.priors import Denoiser, Gaussian, Prior, fit_gaussian, load_prior, save_prior
from ganprior.runtime.seeds import stream
from ganprior.tuning import Tuning
from lightning_modules.data import ImageData
from lightning_modules.data.batches import in_order
from lightning_modules.evaluation.metrics import mse, psnr
from lightning_modules.reporting import keys
from lightning_modules.reporting.pictures import grid
from lightning_modules.reporting.tracking import log_picture
from lightning_modules.training.gan import GanModule

COLLAPSED_DIVERSITY = 0.25
COLLAPSED_DECIBELS = 2
COVARIANCE_IMAGES = 60_000

log = logging.getLogger(__name__)


class PriorFiles:
    """A run's prior file, `path`, which never loses a part.

    A better generator waits in `candidate` for an encoder of its own.
    """

    def __init__(self, out: Path) -> None:
        self.path = out / "prior.safetensors"
        self.candidate = out / "candidate.safetensors"

    def exist(self) -> bool:
        return self.path.exists() or self.candidate.exists()

    def load_best(self) -> Prior:
        return load_prior(self.candidate if self.candidate.exists() else self.path)

    def load_published(self) -> Prior:
        """The prior file, or the candidate if that is all there is."""
        return load_prior(self.path if self.path.exists() else self.candidate)

    def save_best(self, prior: Prior) -> None:
        if not prior.encoder and self.path.exists() and load_prior(self.path).encoder:
            save_prior(prior, self.candidate)
        else:
            save_prior(prior, self.path)
            self.candidate.unlink(missing_ok=True)


class BestPrior(Callback):
    """Projects validation images onto the averaged generator, and saves it when that improves.

    Args:
        files: Where it is saved.
        data: Its training images give the prior's Gaussian model.
        covariance_rank: Principal components in that model.
        info: Goes into the prior file.
        tuning: So does this. Every generator is scored with its searches.
    """

    def __init__(
        self,
        files: PriorFiles,
        data: ImageData,
        covariance_rank: int,
        info: dict[str, Any],
        tuning: Tuning,
    ) -> None:
        self.files = files
        self.data = data
        self.covariance_rank = covariance_rank
        self.info, self.tuning = info, tuning
        self.gaussian: Gaussian | None = None
        self.denoiser: Denoiser | None = None
        self.best_psnr = -math.inf

    def on_validation_batch_start(  # type: ignore[override]
        self, trainer: Trainer, module: GanModule, batch: Tensor, batch_idx: int
    ) -> None:
        if not trainer.is_global_zero:
            return
        images = batch.float()
        if self.best_psnr == -math.inf and self.files.exist():
            # Scored again, since a resumed run may have more validation images.
            earlier = self.files.load_best().to(module.device)
            # Its rivals have no encoder, curvature or measured tuning yet.
            earlier = earlier.with_parts(encoder=None, inverse_curvature=None, tuning=self.tuning)
            self.best_psnr = psnr(project(images, earlier, thorough=False).x, images).mean().item()
            if earlier.denoiser:  # It owes nothing to the generator, so it outlives this one.
                self.gaussian, self.denoiser = earlier.part("gaussian"), earlier.denoiser
                self.info = self.info | {k: v for k, v in earlier.info.items() if "denoiser" in k}
        self._validate(trainer, self._prior(module), images)

    def _prior(self, module: GanModule) -> Prior:
        if self.gaussian is None:
            images = self.data.training_images()
            batches = partial(in_order, images, module.device, COVARIANCE_IMAGES)
            self.gaussian = fit_gaussian(batches, self.covariance_rank)
        prior = Prior(
            generator=module.averaged_generator(),
            discriminator=module.discriminator,
            gaussian=self.gaussian,
            denoiser=self.denoiser,
            tuning=self.tuning,
        )
        return prior.to(module.device)

    def _validate(self, trainer: Trainer, prior: Prior, images: Tensor) -> None:
        projected = project(images, prior, thorough=False).x
        latents = torch.randn(64, prior.latent_dim, generator=stream("samples"))
        samples = prior(latents.to(prior.device))
        score = psnr(projected, images).mean().item()
        diversity = (samples.var(0).sum() / prior.part("gaussian").total_variance()).sqrt().item()
        metrics = {
            keys.PROJECTION_PSNR: score,
            keys.PROJECTION_MSE: mse(projected, images).mean().item(),
            keys.DIVERSITY: diversity,
        }
        for logger in trainer.loggers:
            logger.log_metrics(metrics, trainer.global_step)
            log_picture(logger, keys.SAMPLES, grid(samples.split(8)), trainer.global_step)

        log.info(f"Step {trainer.global_step}: validation images project at {score:.2f} dB")
        if diversity < COLLAPSED_DIVERSITY or score < self.best_psnr - COLLAPSED_DECIBELS:
            log.warning(
                f"The generator has collapsed, or has not learned yet: its samples vary "
                f"{diversity:.0%} as much as the data. The best prior so far is kept."
            )
        if score > self.best_psnr:
            self.best_psnr = score
            prior.info = {**self.info, "step": trainer.global_step, "validation_psnr": score}
            self.files.save_best(prior)
