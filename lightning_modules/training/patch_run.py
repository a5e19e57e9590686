"""`train-generator` for images of any size: no GAN, and a denoiser that learns from patches."""

from typing import Any

from ganprior.errors import InputError
from ganprior.priors import Prior
from ganprior.priors.stationary import fit_stationary
from lightning_modules.data.batches import in_order
from lightning_modules.training.local_denoiser import LocalDenoiserModule
from lightning_modules.training.stages import Stage, TrainingRun

# A spectrum has few numbers, so this many tiles fix it.
SPECTRUM_TILES = 2000
# A patch holds a JPEG block of colour, and a batch each kind of damage and white noise.
FEWEST = {"patch": 16, "batch_size": 4}


class PatchRun(TrainingRun):
    """What is left to train in the folder `out`."""

    titles = "Denoiser", "Sharpener"

    @property
    def steps_done(self) -> int:
        return self.denoiser_steps

    def denoiser_identity(self) -> dict[str, Any]:
        settings = self.settings
        own = {"seed": settings.seed, "denoiser.patch": settings.denoiser.patch}
        return {"dataset": settings.dataset} | own | super().denoiser_identity()

    def _stages_of_the_mean(self) -> list[Stage]:
        for name, least in FEWEST.items():
            if getattr(self.settings.denoiser, name) < least:
                raise InputError(f"denoiser.{name} must be at least {least}, for photos")
        if self._denoiser_is_due():
            return [self._denoiser, self._tuning]
        return [self._tuning] if self._tuning_is_due() else []

    def _denoiser_to_train(self) -> tuple[Prior, LocalDenoiserModule]:
        if self.steps_done:
            prior = self.files.load_best()
        else:
            tiles = in_order(self.data.training_set, "cpu", SPECTRUM_TILES)
            prior = Prior(gaussian=fit_stationary(tiles), info={"dataset": self.settings.dataset})
        return prior, LocalDenoiserModule(self.settings.denoiser, self.settings.seed)
