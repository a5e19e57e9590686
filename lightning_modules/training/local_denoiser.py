"""The only stage of a prior for images of any size: a denoiser that learns from patches."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ganprior.errors import InputError
from ganprior.priors import LocalDenoiser
from ganprior.runtime.seeds import derive_seed, seeded_weights
from lightning_modules.settings import DenoiserSettings
from lightning_modules.training.damage import DAMAGES, Draws, as_grey_as, varied
from lightning_modules.training.denoiser import DenoisingModule, noise_levels
from lightning_modules.training.drawings import with_drawings
from lightning_modules.training.manual import planned_steps
from lightning_modules.training.unet_module import clipped_error

# Solvers spend most of their steps near the median. Only large holes need σ above 0.5.
MEDIAN_SIGMA, SIGMA_SPREAD, HIGHEST_SIGMA = 0.08, 0.6, 2.0
# An undamaged image weighs in the loss as one with this much noise does.
FAINTEST_DAMAGE = 0.005
# Beyond this, an image's loss grows as its logarithm, so that no one image decides a step.
TYPICAL_LOSS = 2.0
# Of the steps, those for white noise alone. They earn 0.2 dB.
WHITE_SHARE = 0.2
# Of the learning rates, in each part. At the full rates, validation PSNR jumps by a decibel.
MIXED_PACE, WHITE_PACE = 0.6, 0.25


class LocalDenoiserModule(DenoisingModule):
    """At first, half of each batch has real damage, and the rest white noise of a known level.

    The network is then kept for real damage, and a copy goes on with white noise alone.
    """

    denoiser: LocalDenoiser

    def __init__(
        self, settings: DenoiserSettings | dict[str, Any] | None = None, seed: int = 0
    ) -> None:
        super().__init__(settings, seed)
        with seeded_weights("denoiser", seed):
            self.denoiser = LocalDenoiser(self.settings.width)

    def pace(self, step: int, steps: int) -> float:
        if step < (mixed := _mixed_steps(steps)):
            return MIXED_PACE * super().pace(step, mixed)
        return WHITE_PACE * super().pace(step - mixed, max(1, steps - mixed))

    @property
    def is_mixed(self) -> bool:
        return self.global_step < _mixed_steps(planned_steps(self))

    def step(self, batches: Sequence[Tensor]) -> None:
        is_mixed = self.is_mixed
        super().step(batches)
        if is_mixed:
            self.denoiser.mender.load_state_dict(self.denoiser.network.state_dict())

    def loss(self, x: Tensor, number: int) -> Tensor:
        seed = derive_seed("denoiser", self.seed, number, self.global_rank)
        generator = torch.Generator(self.device).manual_seed(seed)
        with torch.autocast(self.device.type, enabled=False):
            x = varied(self._patches(x, seed), Draws(x, generator))
            if self.is_mixed:
                y, sigma, damage = damaged(x := with_drawings(x, generator), generator)
            else:
                (y, sigma), damage = with_white_noise(x, generator), None
        level = (y - x).square().mean((1, 2, 3)).sqrt().clamp(min=FAINTEST_DAMAGE)
        expected = self.denoiser.expected_error(sigma.where(sigma > 0, level))
        errors = clipped_error(self.denoiser(y, sigma, damage), x) / expected
        return TYPICAL_LOSS * (errors.square().mean((1, 2, 3)) / TYPICAL_LOSS).log1p().mean()

    def _patches(self, tiles: Tensor, seed: int) -> Tensor:
        side = self.settings.patch
        places = min(tiles.shape[2:]) - side + 1
        if places < 1 or tiles.shape[1] != 3 or len(tiles) <= len(LocalDenoiser.DAMAGES):
            raise InputError(
                f"a batch must hold more than {len(LocalDenoiser.DAMAGES)} colour images of at "
                f"least {side} × {side} pixels, but its shape is {tuple(tiles.shape)}"
            )
        top, left = divmod(seed % places**2, places)
        return tiles[..., top : top + side, left : left + side]


def damaged(x: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """The images with their damage, and what the denoiser is told: σ, and the kind of damage."""
    kinds = [DAMAGES[name] for name in LocalDenoiser.DAMAGES]
    counts = [max(1, int(share * len(x))) for _, share in kinds]
    *real, white = x.split([*counts, len(x) - sum(counts)])
    y = [make(part, Draws(part, generator)) for (make, _), part in zip(kinds, real, strict=True)]
    noisy, sigma = with_white_noise(white, generator)
    damage = torch.block_diag(
        *(x.new_ones(count, 1) for count in counts), x.new_ones(len(white), 0)
    )
    return torch.cat([*y, noisy]), torch.cat([x.new_zeros(sum(counts)), sigma]), damage


def with_white_noise(x: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    sigma = noise_levels(len(x), generator, MEDIAN_SIGMA, SIGMA_SPREAD).clamp(max=HIGHEST_SIGMA)
    return as_grey_as(x, x + sigma[:, None, None, None] * Draws(x, generator).normal()), sigma


def _mixed_steps(steps: int) -> int:
    return steps - int(WHITE_SHARE * steps)
