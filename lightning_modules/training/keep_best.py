"""Validation keeps the best network so far in the run's prior file."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from torch import Tensor

from ganprior.priors import Gaussian, Prior, fit_gaussian, load_prior, save_prior
from ganprior.runtime.seeds import stream
from lightning_modules.data import ImageData
from lightning_modules.data.batches import in_order
from lightning_modules.evaluation.metrics import psnr
from lightning_modules.reporting import keys
from lightning_modules.reporting.pictures import grid
from lightning_modules.reporting.tracking import log_picture
from lightning_modules.training.denoiser import DenoisingModule, denoising_psnr
from lightning_modules.training.gan import GanModule, projected
from lightning_modules.training.sharpener import SharpenerModule

COLLAPSED_DIVERSITY = 0.25
COLLAPSED_DECIBELS = 2
COVARIANCE_IMAGES = 60_000
# The parts that owe nothing to the generator.
LASTING = "denoiser", "sharpener"

log = logging.getLogger(__name__)


class PriorFiles:
    """A run's prior file, `path`, which never loses a part.

    A better generator waits in `candidate` for an encoder of its own.
    """

    def __init__(self, out: Path) -> None:
        self.path = out / "prior.safetensors"
        self.candidate = out / "candidate.safetensors"
        self.name = str(self.path)  # As `load_prior` takes it.

    def read(self, path: Path) -> Prior:
        return load_prior(path)

    def exist(self) -> bool:
        return self.path.exists() or self.candidate.exists()

    def load_best(self) -> Prior:
        return self.read(self.candidate if self.candidate.exists() else self.path)

    def load_published(self) -> Prior:
        """The prior file, or the candidate if that is all there is."""
        return self.read(self.path if self.path.exists() else self.candidate)

    def save_best(self, prior: Prior) -> None:
        if not prior.encoder and self.path.exists() and self.read(self.path).encoder:
            save_prior(prior, self.candidate)
        else:
            save_prior(prior, self.path)
            self.candidate.unlink(missing_ok=True)


class Keeper[Module](Callback, ABC):
    """Reports the logged score `key` after each validation, of which one follows the last step."""

    key: str
    verdict: str

    @abstractmethod
    def keep(self, module: Module, step: int, score: float) -> None:
        """Save what is worth saving. Only the first rank does."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # Lightning validates before it obeys this.

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        score = trainer.callback_metrics[self.key].item()  # On every rank, since it is reduced.
        if trainer.is_global_zero:
            log.info(f"Step {trainer.global_step}: validation images {self.verdict} {score:.2f} dB")
            self.keep(module, trainer.global_step, score)


class KeepBest[Module](Keeper[Module]):
    """Saves the prior whenever the score beats that of the stored one.

    Args:
        files: Where it is saved.
        images: The validation images. The stored prior is scored again on them, since a resumed
            run may have more.
    """

    def __init__(self, files: PriorFiles, images: Tensor) -> None:
        self.files, self.images = files, images
        self.best = -math.inf

    @abstractmethod
    def stored_score(self, images: Tensor) -> float:
        """Of what the files hold as training starts, or −∞."""

    @abstractmethod
    def improved_prior(self, module: Module, step: int, score: float) -> Prior: ...

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero and self.best == -math.inf:
            self.best = self.stored_score(self.images.to(module.device))

    def keep(self, module: Module, step: int, score: float) -> None:
        if score > self.best:
            self.best = score
            self.files.save_best(self.improved_prior(module, step, score))


class BestGenerator(KeepBest[GanModule]):
    """Keeps the generator that represents unseen images best, and warns of a collapse.

    Args:
        data: Its training images give the prior's Gaussian model.
        covariance_rank: Principal components in that model.
        rest: The prior but for G and D. It begins as the tuning and the info.
        galleries: The loggers that get a picture of samples.
    """

    key, verdict = keys.PROJECTION_PSNR, "project at"

    def __init__(
        self,
        files: PriorFiles,
        images: Tensor,
        data: ImageData,
        covariance_rank: int,
        rest: Prior,
        galleries: Sequence[Logger],
    ) -> None:
        super().__init__(files, images)
        self.data, self.covariance_rank = data, covariance_rank
        self.rest, self.galleries = rest, galleries

    def stored_score(self, images: Tensor) -> float:
        if not self.files.exist():
            return -math.inf
        stored = self.files.load_best().to(images.device)
        if stored.denoiser or stored.sharpener:  # They outlive this generator.
            info = self.rest.info | {k: v for k, v in stored.info.items() if k.startswith(LASTING)}
            self.rest = self.rest.with_parts(
                gaussian=stored.gaussian,
                denoiser=stored.denoiser,
                sharpener=stored.sharpener,
                info=info,
            )
        # Its rivals have no encoder, curvature or measured tuning yet.
        bare = Prior(generator=stored.generator, discriminator=stored.discriminator)
        return psnr(projected(images, bare), images).mean().item()

    def improved_prior(self, module: GanModule, step: int, score: float) -> Prior:
        return self.rest.with_parts(
            generator=module.validated.generator,
            discriminator=module.validated.discriminator,
            info=self.rest.info | {"step": step, "validation_psnr": score},
        )

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        diversity = self._diversity(module) if trainer.is_global_zero else math.nan
        module.log(keys.DIVERSITY, trainer.strategy.broadcast(diversity), sync_dist=True)
        super().on_validation_epoch_end(trainer, module)
        has_fallen = trainer.callback_metrics[self.key] < self.best - COLLAPSED_DECIBELS
        if diversity < COLLAPSED_DIVERSITY or has_fallen:
            log.warning(
                f"The generator has collapsed, or has not learned yet: its samples vary "
                f"{diversity:.0%} as much as the data. The best prior so far is kept."
            )

    def _diversity(self, module: GanModule) -> float:
        """The deviation of samples, over that of the data. The galleries get their picture."""
        if self.rest.gaussian is None:
            batches = partial(in_order, self.data.training_set, module.device, COVARIANCE_IMAGES)
            self.rest = self.rest.with_parts(gaussian=fit_gaussian(batches, self.covariance_rank))
        latents = torch.randn(64, module.architecture.latent_dim, generator=stream("samples"))
        samples = module.validated(latents.to(module.device))
        for logger in self.galleries:
            log_picture(logger, keys.SAMPLES, grid(samples.split(8)), module.global_step)
        variance = self.rest.part("gaussian").total_variance().item()
        return (samples.var(0).sum() / variance).sqrt().item()


class BestDenoiser(KeepBest[DenoisingModule]):
    """Keeps the best denoiser in `prior`."""

    key, verdict = keys.DENOISER_PSNR, "are denoised to"

    def __init__(self, files: PriorFiles, images: Tensor, prior: Prior) -> None:
        super().__init__(files, images)
        self.prior = prior

    def stored_score(self, images: Tensor) -> float:
        denoiser = self.prior.to(images.device).denoiser
        return denoising_psnr(denoiser, images).mean().item() if denoiser else -math.inf

    def improved_prior(self, module: DenoisingModule, step: int, score: float) -> Prior:
        prior = self.prior
        shared = {id(part): prior.gaussian for part in module.modules() if type(part) is Gaussian}
        prior.denoiser = deepcopy(module.denoiser, shared)
        mirror = module.settings.mirror
        prior.info |= {"denoiser_steps": step, "denoiser_mirror": mirror, "tuned": False}
        return prior


class LatestSharpener(Keeper[SharpenerModule]):
    """Keeps each sharpener in `prior`, since no one score says which looks best."""

    key, verdict = keys.SHARPENED_PSNR, "are sharpened to"

    def __init__(self, files: PriorFiles, prior: Prior) -> None:
        self.files, self.prior = files, prior

    def keep(self, module: SharpenerModule, step: int, score: float) -> None:
        # The stored one is further on if its checkpoint was deleted.
        if math.isfinite(score) and step >= self.prior.info.get("sharpener_steps", 0):
            info = self.prior.info | {"sharpener_steps": step}
            self.files.save_best(self.prior.with_parts(sharpener=module.sharpener, info=info))
