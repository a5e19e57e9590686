"""`train-generator` around a user's generator, which stays as it is: it fits the other parts."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from jsonargparse import Namespace
from lightning import Trainer

from ganprior.architecture import SIZES
from ganprior.priors import Prior, fit_gaussian
from ganprior.priors.sources import OutsideGenerator
from ganprior.tuning import Tuning
from lightning_modules.data import ImageData
from lightning_modules.data.batches import in_order
from lightning_modules.trainer import build_trainer
from lightning_modules.training.encoder import EncoderModule
from lightning_modules.training.keep_best import COVARIANCE_IMAGES, PriorFiles
from lightning_modules.training.stages import TrainingRun

log = logging.getLogger(__name__)


class OutsideFiles(PriorFiles):
    """The file holds every part but the generator and its discriminator, which are code."""

    def __init__(self, out: Path, outside: OutsideGenerator) -> None:
        super().__init__(out)
        self.outside = outside
        self.name = f"{outside.name}+{self.path}"

    def read(self, path: Path) -> Prior:
        return self.outside.with_file(path)

    def save_best(self, prior: Prior) -> None:
        super().save_best(self.outside.without_code(prior))


class OutsideRun(TrainingRun):
    """What is left to fit in the folder `out`. The Gaussian model takes the place of the GAN."""

    titles = TrainingRun.titles[1:]

    def __init__(
        self, settings: Namespace, data: ImageData, out: Path, outside: OutsideGenerator
    ) -> None:
        self.outside = outside
        super().__init__(settings, data, out)

    @property
    def steps_done(self) -> int:
        return max(self.gan_steps, self.denoiser_steps, self.stored.info.get("encoder_steps", 0))

    def _files(self) -> PriorFiles:
        return OutsideFiles(self.out, self.outside)

    def _gan_steps_done(self) -> int:
        return int(self.files.exist())

    def _gan_is_due(self) -> bool:
        return not self.files.exist()

    def _gan(self) -> Trainer | None:
        settings, trainer = self.settings, build_trainer(self.settings.trainer)
        trainer.strategy.barrier()  # Every rank must have seen that there is no file yet.
        if trainer.is_global_zero:
            log.info("Fitting the Gaussian model")
            device = trainer.strategy.root_device
            batches = partial(in_order, self.data.training_set, device, COVARIANCE_IMAGES)
            others = Prior(
                gaussian=fit_gaussian(batches, settings.covariance_rank),
                tuning=Tuning(settings.papers),
                info={"dataset": settings.dataset, "tuned": False},
            )
            self.files.save_best(self.outside.joined(others))
        trainer.strategy.barrier()
        return None

    def _encoder_is_due(self) -> bool:
        channels, height, width = self.outside.prior.fixed_shape
        has_a_network = channels <= 3 and height == width and height in SIZES
        return has_a_network and super()._encoder_is_due()

    def _encoder_module(self) -> EncoderModule:
        """Of the recipe's kind and width."""
        settings, prior = self.settings, self.files.load_best()
        channels, size, _ = prior.fixed_shape
        architecture = replace(
            settings.architecture, latent_dim=prior.latent_dim, channels=channels, size=size
        )
        return EncoderModule(prior, settings.batch_size, settings.seed, architecture)
