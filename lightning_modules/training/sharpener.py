"""The adversarial stage, which teaches a network to make `auto`'s mean look real."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm
from torchmetrics import MeanMetric

from ganprior.priors import Prior, Sharpener
from ganprior.priors.denoiser import DETAIL, local_mean
from ganprior.priors.sharpener import HINTS
from ganprior.runtime.seeds import seeded_weights
from lightning_modules.data.batches import images_in
from lightning_modules.evaluation.metrics import mse, psnr
from lightning_modules.evaluation.perceptual import vgg_distance
from lightning_modules.reporting import keys
from lightning_modules.settings import SharpenerSettings, as_settings
from lightning_modules.training.gan import GAMES
from lightning_modules.training.unet_module import UNetModule

GAME = GAMES["cross-entropy"]
CRITIC_RATE, CRITIC_WIDTHS = 5e-4, (64, 128, 256)
# Of the denoiser's learning rates. An adversary's gradient is noisier than a squared error's.
PACE = 0.4
# Each dB that an image loses costs the first, and beyond `FREE_DECIBELS`, its square the second.
DECIBEL_COST, FREE_DECIBELS, EXCESS_COST = 0.04, 1.0, 0.1
# Errors that no eye can see. They keep an image that is already exact from deciding a step.
UNSEEN_ERROR, UNSEEN_DISTANCE = 1e-5, 0.02


class SharpenerModule(UNetModule):
    """min over S, max over D of the cross-entropy game, plus the distortion that S adds.

    Its batches come from `examples`. Errors count as logarithms, so that mild and severe problems
    weigh alike.
    """

    def __init__(
        self,
        prior: Prior,
        settings: SharpenerSettings | dict[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(keys.SHARPENER_LOSS)
        self.settings = as_settings(SharpenerSettings, settings)
        self.save_hyperparameters({"settings": asdict(self.settings), "seed": seed})
        with seeded_weights("sharpener", seed):
            self.sharpener = Sharpener(self.settings.width, prior.image_shape)
            self.critic = Critic(prior.image_shape[0] if prior.image_shape else 3)
        self.mirror = bool(prior.info.get("denoiser_mirror"))
        self.judged: list[Tensor] = []
        self.psnr = MeanMetric(nan_strategy="disable")

    def configure_optimizers(self) -> Any:
        optimisers, schedules = super().configure_optimizers()
        critic = torch.optim.Adam(self.critic.parameters(), CRITIC_RATE, betas=(0.0, 0.99))
        return [*optimisers, critic], schedules

    def pace(self, step: int, steps: int) -> float:
        return PACE * super().pace(step, steps)

    def step(self, batches: Sequence[Tensor]) -> None:
        self.judged = []
        self.critic.requires_grad_(False)
        super().step(batches)
        self.critic.requires_grad_(True)
        torch.clear_autocast_cache()  # It holds the critic's weights without their gradients.
        losses = map(self.critic_loss, self.judged)
        self.log(keys.CRITIC_LOSS, self.descend(losses, len(batches), optimisers=[2]))

    def loss(self, x: Tensor, number: int) -> Tensor:
        hints, truth = _apart(x.flip(3) if self.mirror and number % 2 else x)
        sharp = self.sharpener(hints).clamp(0, 1)
        self.judged.append(torch.cat([truth, sharp.detach()]))
        before, after = (mse(each, truth) + UNSEEN_ERROR for each in (hints[:, 0], sharp))
        decibels = 10 * (after / before).log10()
        cost = DECIBEL_COST * decibels + EXCESS_COST * (decibels - FREE_DECIBELS).relu().square()
        if weight := self.settings.perceptual:
            cost = cost + weight * (vgg_distance(sharp, truth) + UNSEEN_DISTANCE).log()
        fooling = GAME.generator_loss(self.critic(sharp).float(), non_saturating=True)
        return cost.mean() + self.settings.adversarial * fooling

    def validation_step(self, batch: Any) -> None:
        hints, truth = _apart(images_in(batch))
        self.psnr.update(psnr(self.sharpener(hints).clamp(0, 1), truth))
        self.log(keys.SHARPENED_PSNR, self.psnr, batch_size=len(truth))

    def critic_loss(self, real_then_fake: Tensor) -> Tensor:
        return GAME.discriminator_loss(*self.critic(real_then_fake).float().chunk(2))


def _apart(examples: Tensor) -> tuple[Tensor, Tensor]:
    """The hints, and the true images."""
    stacked = examples.unflatten(1, (HINTS + 1, -1))
    return stacked[:, :HINTS], stacked[:, HINTS]


class Critic(nn.Module):
    """The logit of P(real) for each patch (Isola et al. 2017), from its tones and its detail."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = [nn.Conv2d(*ends, 4, 2, 1) for ends in pairwise((2 * channels, *CRITIC_WIDTHS))]
        hidden.append(nn.Conv2d(CRITIC_WIDTHS[-1], CRITIC_WIDTHS[-1], 3, padding=1))
        layers = (nn.Sequential(spectral_norm(layer), nn.LeakyReLU(0.2)) for layer in hidden)
        self.layers = nn.Sequential(*layers, nn.Conv2d(CRITIC_WIDTHS[-1], 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        inputs = torch.cat([4 * x - 2, (x - local_mean(x)) / DETAIL], 1)
        return self.layers(inputs.contiguous(memory_format=torch.channels_last))
