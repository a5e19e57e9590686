"""The game between G and D, and the LightningModule that trains every kind of generator."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import logsigmoid
from torch.optim.swa_utils import update_bn

from ganprior.errors import InputError, look_up
from ganprior.importing import imported, is_import_path
from ganprior.priors import Architecture
from ganprior.priors.networks import new_discriminator, new_generator
from ganprior.runtime.seeds import derive_seed, seeded_weights, stream
from lightning_modules.data.batches import on_unit_range
from lightning_modules.reporting import keys
from lightning_modules.settings import GanSettings

Payoff = Callable[[Tensor], Tensor]


class Game(NamedTuple):
    """min over G, max over D of mean φ(D(real)) + mean ψ(D(G(z))), where D gives a logit.

    A non-saturating generator maximises `reward`, or else φ.
    """

    phi: Payoff
    psi: Payoff
    reward: Payoff | None = None

    def discriminator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        return -self.phi(real).mean() - self.psi(fake).mean()

    def generator_loss(self, fake: Tensor, non_saturating: bool) -> Tensor:
        return -(self.reward or self.phi)(fake).mean() if non_saturating else self.psi(fake).mean()


GAMES = {
    "cross-entropy": Game(logsigmoid, lambda d: logsigmoid(-d)),
    "least-squares": Game(lambda d: -(d - 1).square(), lambda d: -d.square()),
    "hinge": Game(lambda d: -(1 - d).relu(), lambda d: -(1 + d).relu(), reward=lambda d: d),
}


def find_game(name: str) -> Game:
    """A built-in game by its name, or a user's as `module:attribute`."""
    if not is_import_path(name):
        return look_up("loss", name, GAMES)
    try:
        return Game(*imported("loss", name))
    except TypeError as error:
        raise InputError(f"the loss {name} must be a pair of functions, (φ, ψ)") from error


class GanModule(LightningModule):
    """One step updates D, then G, then the average of G."""

    def __init__(self, architecture: Architecture, settings: GanSettings, seed: int = 0) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.architecture = architecture
        self.settings = settings
        self.seed = seed
        self.game = find_game(settings.loss)
        with seeded_weights("weights", seed):
            self.generator = new_generator(architecture)
            self.discriminator = new_discriminator(architecture)
        self.average = deepcopy(self.generator).requires_grad_(False)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        networks = self.generator, self.discriminator
        return [torch.optim.Adam(network.parameters(), fused=True) for network in networks]

    def on_train_start(self) -> None:
        # Set here, after any checkpoint is restored, so that a resumed run obeys new settings.
        for optimiser in self.trainer.optimizers:
            for group in optimiser.param_groups:
                group.update(lr=self.settings.learning_rate, betas=self.settings.betas)

    def training_step(self, batch: Tensor) -> None:
        self._seed_step()
        real = on_unit_range(batch)
        fake = self.generator(
            torch.randn(len(real), self.architecture.latent_dim, device=self.device)
        )
        losses = {
            keys.DISCRIMINATOR_LOSS: self._update_discriminator(real, fake.detach()),
            keys.GENERATOR_LOSS: self._update_generator(fake),
        }
        self._update_average()
        self.log_dict(losses)

    def validation_step(self, batch: Tensor) -> None:
        """Validation is the work of the `BestPrior` callback."""

    def averaged_generator(self) -> nn.Module:
        """A copy of the average, with batch statistics measured for its own weights."""
        generator = deepcopy(self.average)
        draws = torch.randn(8, 256, self.architecture.latent_dim, generator=stream("statistics"))
        update_bn(draws, generator, self.device)
        return generator

    def _seed_step(self) -> None:
        """Ranks draw different z and dropout, and a resumed run draws what it would have."""
        seed = derive_seed("step", self.seed, self.global_step, self.global_rank)
        on_gpu = self.device.type == "cuda"
        (torch.cuda if on_gpu else torch.default_generator).manual_seed(seed)

    def _update_discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        optimiser = self.trainer.optimizers[1]
        images = torch.cat([real.to(fake.dtype), fake])
        loss = self.game.discriminator_loss(*self.discriminator(images).float().chunk(2))
        optimiser.zero_grad()
        self.manual_backward(loss)
        # Stepping through the strategy keeps mixed precision, but is not counted in `global_step`.
        self.trainer.strategy.optimizer_step(optimiser, closure=lambda: None)
        torch.clear_autocast_cache()  # It holds D's weights from before the step.
        return loss.detach()

    def _update_generator(self, fake: Tensor) -> Tensor:
        optimiser = self.optimizers()[0]  # type: ignore[index]
        self.discriminator.requires_grad_(False)
        logits = self.discriminator(fake).float()
        loss = self.game.generator_loss(logits, self.settings.non_saturating)
        optimiser.zero_grad()
        self.manual_backward(loss)
        optimiser.step()
        self.discriminator.requires_grad_(True)
        return loss.detach()

    @torch.no_grad()
    def _update_average(self) -> None:
        # A short memory at first, so that the average forgets the initial weights.
        weight = max(1 - self.settings.average_decay, 9 / (self.global_step + 9))
        for average, current in zip(
            self.average.parameters(), self.generator.parameters(), strict=True
        ):
            average.lerp_(current, weight)
