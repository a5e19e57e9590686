"""The stages of `train-generator`: the GAN, its encoder, and the denoiser."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.loggers import Logger

from ganprior.priors import load_prior, save_prior
from lightning_modules.data import ImageData
from lightning_modules.progress import TrainingProgress
from lightning_modules.trainer import build_trainer
from lightning_modules.training.best_prior import BestPrior
from lightning_modules.training.checkpoint import AtomicCheckpointIO, LastCheckpoint
from lightning_modules.training.denoiser import BestDenoiser, DenoiserModule
from lightning_modules.training.encoder import EncoderModule
from lightning_modules.training.gan import GanModule
from lightning_modules.training.health import StopOnNaN


class TrainingRun:
    """What is left to train in the folder `out`. `trainer.max_steps` bounds each stage."""

    def __init__(self, settings: Namespace, data: ImageData, out: Path) -> None:
        self.settings = settings
        self.data = data
        self.path = out / "prior.safetensors"
        self.started = time.monotonic()
        self.loggers: list[Logger] = []
        validation = data.held_out("validation", settings.validation_images).images
        identity = {"dataset": settings.dataset, **asdict(settings.architecture)}
        self.gan_checkpoint = LastCheckpoint(out / "last.ckpt", identity, validation)
        identity = {"denoiser.width": settings.denoiser.width}
        self.denoiser_checkpoint = LastCheckpoint(out / "denoiser.ckpt", identity, validation)
        self.gan_steps = self.gan_checkpoint.steps_done()
        self.denoiser_steps = self.denoiser_checkpoint.steps_done() if self._has_denoiser() else 0

    def stages(self) -> list[Callable[[], Trainer | None]]:
        settings, most = self.settings, self.settings.trainer.max_steps
        stages: list[Callable[[], Trainer | None]] = [self._gan] if self.gan_steps < most else []
        if stages or self._encoder_is_due():
            stages.append(self._encoder)
        if self.denoiser_steps < min(settings.denoiser.steps, most):
            stages.append(self._denoiser)
        return stages

    def train(self, loggers: list[Logger]) -> bool:
        """Whether every stage finished within `trainer.max_time`."""
        self.loggers = loggers
        for stage in self.stages():
            if (trainer := stage()) and trainer.global_step < trainer.max_steps:
                return False
        return True

    def _gan(self) -> Trainer:
        settings = self.settings
        module = GanModule(settings.architecture, settings.gan, settings.seed)
        info = {"dataset": settings.dataset}
        best = BestPrior(self.path, self.data, settings.covariance_rank, info)
        steps = self.gan_steps, settings.trainer.max_steps
        return self._resume("GAN", module, best, self.gan_checkpoint, *steps)

    def _encoder(self) -> Trainer | None:
        """This stage is short, so a killed one starts again."""
        if not self._encoder_is_due():
            return None
        settings = self.settings
        module = EncoderModule(load_prior(self.path), settings.batch_size, settings.seed)
        steps = settings.encoder_steps
        trainer = self._trainer("Encoder", steps, max_time=None, val_check_interval=None)
        trainer.fit(module)
        if trainer.is_global_zero:
            save_prior(module.finished_prior(), self.path)
        trainer.strategy.barrier()
        return trainer

    def _encoder_is_due(self) -> bool:
        steps = min(self.settings.encoder_steps, self.settings.trainer.max_steps)
        return steps > load_prior(self.path).info.get("encoder_steps", 0)

    def _has_denoiser(self) -> bool:
        stored = self.denoiser_checkpoint.path.exists() and self.path.exists()
        return stored and load_prior(self.path).denoiser is not None

    def _denoiser(self) -> Trainer:
        prior, settings = load_prior(self.path), self.settings.denoiser
        module = DenoiserModule(prior, settings, self.settings.seed)
        self.data.batch_size = settings.batch_size
        best = BestDenoiser(self.path, prior)
        steps = self.denoiser_steps, settings.steps
        return self._resume("Denoiser", module, best, self.denoiser_checkpoint, *steps)

    def _resume(
        self,
        title: str,
        module: LightningModule,
        best: Callback,
        last: LastCheckpoint,
        done: int,
        steps: int,
    ) -> Trainer:
        trainer = self._trainer(
            title,
            steps,
            [best, last],
            max_time=self._time_left(),
            plugins=[AtomicCheckpointIO()],
            max_epochs=-1,
            check_val_every_n_epoch=None,
            num_sanity_val_steps=0,
            benchmark=True,
        )
        trainer.fit(module, self.data, ckpt_path=last.path if done else None, weights_only=True)
        return trainer

    def _time_left(self) -> timedelta | None:
        allowed = Timer(self.settings.trainer.max_time).time_remaining()
        spent = time.monotonic() - self.started
        return None if allowed is None else timedelta(seconds=max(0, allowed - spent))

    def _trainer(
        self, title: str, steps: int, callbacks: Sequence[Callback] = (), **fixed: Any
    ) -> Trainer:
        trainer = build_trainer(
            self.settings.trainer,
            self.path.parent,
            callbacks=[StopOnNaN(), TrainingProgress(title), *callbacks],
            max_steps=min(steps, self.settings.trainer.max_steps),
            **fixed,
        )
        trainer.loggers = self.loggers
        return trainer
