"""The stages of `train-generator`: the GAN, its encoder, the denoiser, tuning, the sharpener."""

import logging
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.loggers import Logger

from ganprior.errors import InputError, first_line
from ganprior.priors import Prior
from ganprior.runtime.seeds import derive_seed
from ganprior.tuning import Papers, Tuning
from lightning_modules.data import ImageData
from lightning_modules.evaluation.metrics import find_metrics
from lightning_modules.trainer import as_list, build_trainer
from lightning_modules.training.checkpoint import (
    LastCheckpoint,
    recorded_settings,
    require_unchanged,
)
from lightning_modules.training.denoiser import DenoiserModule, DenoisingModule
from lightning_modules.training.encoder import EncoderModule
from lightning_modules.training.examples import Examples
from lightning_modules.training.frechet import FrechetDistance
from lightning_modules.training.gan import GanModule
from lightning_modules.training.health import StopOnNaN
from lightning_modules.training.keep_best import (
    BestDenoiser,
    BestGenerator,
    Keeper,
    LatestSharpener,
    PriorFiles,
)
from lightning_modules.training.sharpener import SharpenerModule
from lightning_modules.training.stage_trainer import has_finished, stage_trainer
from lightning_modules.training.tuning import measure_tuning

Stage = Callable[[], Trainer | None]

log = logging.getLogger(__name__)


class TrainingRun:
    """What is left to train in the folder `out`. `trainer.max_steps` bounds each stage."""

    titles: tuple[str, ...] = "GAN", "Encoder", "Denoiser", "Sharpener"

    def __init__(self, settings: Namespace, data: ImageData, out: Path) -> None:
        self.settings = settings
        self.data = data
        self.out = out
        self.files = self._files()
        self.path = self.files.path
        self.started = time.monotonic()
        self.trackers: list[Logger] = []
        self.loggers: list[Logger] = []
        self.validation = validation = data.held_out(
            "validation", settings.validation_images
        ).images
        identity = {"dataset": settings.dataset, **asdict(settings.architecture)}
        fixed = {
            "seed": settings.seed,
            "covariance_rank": int(settings.covariance_rank),
            "gan.reconstruction > 0": settings.gan.reconstruction > 0,
            "gan.feature_critic": settings.gan.feature_critic,
        }
        self.gan_checkpoint = LastCheckpoint(out / "last.ckpt", identity, fixed, validation)
        identity = self.denoiser_identity()
        self.denoiser_checkpoint = LastCheckpoint(out / "denoiser.ckpt", identity, {}, validation)
        self.gan_steps = self._gan_steps_done()
        self.denoiser_steps = self._steps_of("denoiser", self.denoiser_checkpoint)
        identity = {"sharpener.width": settings.sharpener.width}
        self.sharpener_checkpoint = LastCheckpoint(out / "sharpener.ckpt", identity, {}, validation)
        self.sharpener_steps = self._steps_of("sharpener", self.sharpener_checkpoint)
        if (self._gan_is_due() and settings.gan.feature_critic) or (
            self._sharpener_is_due() and settings.sharpener.perceptual
        ):
            find_metrics(["lpips"])  # VGG's download must not fail once the run has begun.
        if self.gan_steps and self.files.exist():
            self._require_same_parts()
            if settings.papers == Papers():  # The config names none, so the prior keeps its own.
                settings.papers = self.stored.tuning.papers
        # What config.yaml must say where a change comes too late to take effect.
        self.amendments = self._finished_settings() | self._step_counts() if self.gan_steps else {}
        self.amendments |= {f"papers.{k}": v for k, v in asdict(settings.papers).items()}

    @cached_property
    def stored(self) -> Prior:
        """The best prior as this run began, which may have no parts."""
        return self.files.load_best() if self.files.exist() else Prior()

    @property
    def steps_done(self) -> int:
        """Of the first stage."""
        return self.gan_steps

    def denoiser_identity(self) -> dict[str, Any]:
        """The settings that a run must share with the denoiser's checkpoint."""
        return {"denoiser.width": self.settings.denoiser.width}

    def stages(self) -> list[Stage]:
        return self._stages_of_the_mean() + [self._sharpener] * self._sharpener_is_due()

    def _stages_of_the_mean(self) -> list[Stage]:
        stages: list[Stage] = [self._gan] if self._gan_is_due() else []
        if stages or self._encoder_is_due():
            stages.append(self._encoder)
        if self._denoiser_is_due():
            stages.append(self._denoiser)
        return [*stages, self._tuning] if stages or self._tuning_is_due() else []

    def train(self, trackers: list[Logger]) -> bool:
        """Whether every stage finished within `trainer.max_time`.

        Args:
            trackers: The run's W&B logger, if it has one. It joins those of the settings.
        """
        trainer = self.settings.trainer
        users = build_trainer(
            trainer, default_root_dir=trainer.default_root_dir or self.out
        ).loggers
        self.trackers, self.loggers = trackers, [*users, *trackers]
        try:
            return all(not (done := stage()) or has_finished(done) for stage in self.stages())
        except MisconfigurationException as error:
            raise InputError(f"bad --trainer settings: {first_line(error)}") from error

    def _files(self) -> PriorFiles:
        return PriorFiles(self.out)

    def _gan_steps_done(self) -> int:
        return self.gan_checkpoint.steps_done()

    def _steps_of(self, part: str, checkpoint: LastCheckpoint) -> int:
        """A checkpoint counts only while the prior has its part."""
        has_part = checkpoint.path.exists() and getattr(self.stored, part) is not None
        return checkpoint.steps_done() if has_part else 0

    def _gan_is_due(self) -> bool:
        is_short = self.gan_steps < self.settings.trainer.max_steps
        return is_short and not self._has_converged(self.gan_checkpoint)

    def _has_converged(self, checkpoint: LastCheckpoint) -> bool:
        return checkpoint.was_stopped_by(as_list(self.settings.trainer.callbacks))

    def _denoiser_is_due(self) -> bool:
        steps = min(self.settings.denoiser.steps, self.settings.trainer.max_steps)
        return self.denoiser_steps < steps and not self._has_converged(self.denoiser_checkpoint)

    def _require_same_parts(self) -> None:
        """Refuse settings that ask for another denoiser than the prior has, or a lesser encoder."""
        prior, settings = self.files.load_published(), self.settings
        if prior.denoiser:
            width, mirror = prior.denoiser.width, prior.info.get("denoiser_mirror", False)
            stored = {"denoiser.width": width, "denoiser.mirror": mirror}
            given = {f"denoiser.{name}": value for name, value in asdict(settings.denoiser).items()}
            require_unchanged(self.out, stored, given)
        if (steps := prior.info.get("encoder_steps", 0)) > settings.encoder_steps:
            raise InputError(
                f"{self.out} holds a run with encoder_steps {steps}, not {settings.encoder_steps}; "
                "ask for at least as many, or choose another --out"
            )

    def _finished_settings(self) -> dict[str, Any]:
        """The recorded values of the settings that no remaining stage reads."""
        left = self.stages()
        still_read = {
            "gan": self._gan in left,
            "frechet_samples": self._gan in left,
            "batch_size": self._encoder in left,  # It follows every GAN stage.
            "validation_images": bool(left),
            "denoiser.batch_size": self._denoiser in left,
            "sharpener": self._sharpener in left,
        }
        finished = tuple(name for name, read in still_read.items() if not read)
        return {k: v for k, v in recorded_settings(self.out).items() if k.startswith(finished)}

    def _step_counts(self) -> dict[str, int]:
        """No count falls below the steps that are done."""
        settings, most = self.settings, self.settings.trainer.max_steps
        # A lowered max_steps is not recorded, so the counts that it bounds must show it.
        bound = most if most < self.gan_steps else sys.maxsize

        def count(asked: int, part: str, done: int = 0) -> int:
            return int(max(min(asked, bound), self.stored.info.get(f"{part}_steps", 0), done))

        return {
            "trainer.max_steps": int(max(most, self.gan_steps)),
            "encoder_steps": count(settings.encoder_steps, "encoder"),
            "denoiser.steps": count(settings.denoiser.steps, "denoiser", self.denoiser_steps),
            "sharpener.steps": count(settings.sharpener.steps, "sharpener"),
        }

    def _gan(self) -> Trainer | None:
        settings = self.settings
        if not self.gan_steps and not self.path.exists():
            self.files.candidate.unlink(missing_ok=True)  # It is left from a run that was deleted.
        module = GanModule(settings.architecture, settings.gan, settings.seed)
        info = {"dataset": settings.dataset, "tuned": False}
        rest, rank = Prior(tuning=Tuning(settings.papers), info=info), settings.covariance_rank
        best = BestGenerator(self.files, self.validation, self.data, rank, rest, self.trackers)
        steps = self.gan_steps, settings.trainer.max_steps
        count = settings.frechet_samples
        more = [FrechetDistance(self.data.held_out("validation", count).images)] if count else []
        return self._resume("GAN", module, best, self.gan_checkpoint, *steps, *more)

    def _encoder(self) -> Trainer | None:
        """This stage is short, so a killed one starts again."""
        if not self._encoder_is_due():
            return None
        module, steps = self._encoder_module(), self.settings.encoder_steps
        trainer = self._trainer("Encoder", steps, [], max_time=None, val_check_interval=None)
        trainer.fit(module)
        if trainer.is_global_zero:
            self.files.save_best(module.finished_prior())
        trainer.strategy.barrier()
        return trainer

    def _encoder_module(self) -> EncoderModule:
        return EncoderModule(self.files.load_best(), self.settings.batch_size, self.settings.seed)

    def _encoder_is_due(self) -> bool:
        steps = min(self.settings.encoder_steps, self.settings.trainer.max_steps)
        return steps > self.files.load_best().info.get("encoder_steps", 0)

    def _denoiser(self) -> Trainer:
        prior, module = self._denoiser_to_train()
        self.data.batch_size = self.settings.denoiser.batch_size
        best = BestDenoiser(self.files, self.validation, prior)
        steps = self.denoiser_steps, self.settings.denoiser.steps
        return self._resume("Denoiser", module, best, self.denoiser_checkpoint, *steps)

    def _denoiser_to_train(self) -> tuple[Prior, DenoisingModule]:
        """The prior that gets it, and its module."""
        prior = self.files.load_best()
        return prior, DenoiserModule(prior, self.settings.denoiser, self.settings.seed)

    def _tuning(self) -> None:
        """The first rank does it alone, since it is short. A killed one starts again."""
        trainer = build_trainer(self.settings.trainer)
        if trainer.is_global_zero and self._tuning_is_due():
            prior = self.files.load_best().to(trainer.strategy.root_device)
            if not prior.info.get("tuned", True):
                log.info("Tuning the searches and the uncertainty on validation images")
                # A short trial is tuned as briefly.
                count = min(self.settings.validation_images, self.settings.trainer.max_steps)
                images = self.data.held_out("validation", count).images
                prior.tuning, prior.info["tuned"] = measure_tuning(prior, images), True
            prior.tuning = replace(prior.tuning, papers=self.settings.papers)
            self.files.save_best(prior)

    def _tuning_is_due(self) -> bool:
        """Each stage that changes a part clears `tuned`. An older file has its release's tuning."""
        prior = self.files.load_best()
        return not prior.info.get("tuned", True) or prior.tuning.papers != self.settings.papers

    def _sharpener_is_due(self) -> bool:
        steps = min(self.settings.sharpener.steps, self.settings.trainer.max_steps)
        is_short = steps > 0 and self.stored.info.get("sharpener_steps", 0) < steps
        return is_short and not self._has_converged(self.sharpener_checkpoint)

    def _sharpener(self) -> Trainer:
        own = self.settings.sharpener
        strategy = build_trainer(self.settings.trainer).strategy
        strategy.barrier()  # The first rank may still be tuning.
        prior = self.files.load_best().to(strategy.root_device)
        steps = min(own.steps, self.settings.trainer.max_steps)
        count = min(own.examples, steps * own.batch_size)
        version = derive_seed(count, *map(prior.info.get, ("step", "denoiser_steps")))
        data = Examples(prior, self.data, count, self.out / f"examples-{version:x}.npy")
        data.batch_size = own.batch_size
        module = SharpenerModule(prior, own, self.settings.seed)
        latest, last = LatestSharpener(self.files, prior), self.sharpener_checkpoint
        trainer = self._resume(
            "Sharpener", module, latest, last, self.sharpener_steps, steps, data=data
        )
        if has_finished(trainer) and trainer.is_global_zero:
            for path in self.out.glob("examples-*.npy"):
                path.unlink()
        return trainer

    def _resume(
        self,
        title: str,
        module: LightningModule,
        keeper: Keeper,
        last: LastCheckpoint,
        done: int,
        steps: int,
        *more: Callback,
        data: ImageData | None = None,
    ) -> Trainer:
        saving = [] if self.settings.trainer.enable_checkpointing is False else [last]
        trainer = self._trainer(title, steps, [keeper, *more, *saving], max_time=self._time_left())
        start = last.path if done else None
        trainer.fit(module, data or self.data, ckpt_path=start, weights_only=True)
        return trainer

    def _time_left(self) -> timedelta | None:
        allowed = Timer(self.settings.trainer.max_time).time_remaining()
        spent = time.monotonic() - self.started
        return None if allowed is None else timedelta(seconds=max(0, allowed - spent))

    def _trainer(self, title: str, steps: int, callbacks: list[Any], **fixed: Any) -> Trainer:
        own, loggers = [StopOnNaN(), *callbacks], self.loggers or False
        return stage_trainer(
            self.settings.trainer, title, steps, self.out, own, logger=loggers, **fixed
        )
