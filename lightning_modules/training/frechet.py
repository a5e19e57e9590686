"""How far a generator's samples are from real images, at each validation."""

import logging
import math
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from ganprior.errors import InputError
from ganprior.runtime.seeds import stream
from lightning_modules.evaluation.perceptual import dino_features, frechet_distance
from lightning_modules.reporting import keys

log = logging.getLogger(__name__)


class FrechetDistance(Callback):
    """Logs the distance on DINOv2 between `images` and as many samples of a `GanModule`'s average.

    The latents are fixed, so the curve moves only with the generator.
    """

    def __init__(self, images: Tensor) -> None:
        if len(images) < 2:
            raise InputError("a Fréchet distance needs at least two validation images")
        dino_features(images[:1])  # The download must not fail after the training.
        self.images = images
        self.real: Tensor | None = None

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        distance = self._distance(module) if trainer.is_global_zero else math.nan
        module.log(keys.FRECHET, trainer.strategy.broadcast(distance), sync_dist=True)

    def _distance(self, module: Any) -> float:
        prior, count = module.validated, len(self.images)
        if self.real is None:
            self.real = dino_features(self.images.to(module.device))
        latents = torch.randn(count, prior.latent_dim, generator=stream("samples"))
        samples = prior.generate(latents.to(module.device))
        distance = frechet_distance(dino_features(samples), self.real)
        log.info(f"Step {module.global_step}: {count} samples have Fréchet distance {distance:.0f}")
        return distance
