"""The game between G and D, and the LightningModule that trains every kind of generator."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import asdict
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid
from torch.optim.swa_utils import get_ema_multi_avg_fn, update_bn
from torchmetrics import MeanMetric

from ganprior import project
from ganprior.errors import InputError, look_up
from ganprior.importing import imported, is_import_path
from ganprior.priors import Architecture, Prior
from ganprior.priors.networks import new_discriminator, new_generator
from ganprior.runtime.seeds import derive_seed, seeded_weights, stream
from lightning_modules.data.batches import images_in
from lightning_modules.evaluation.metrics import mse, psnr
from lightning_modules.reporting import keys
from lightning_modules.settings import GanSettings, as_settings
from lightning_modules.training.gan_aids import Autoencoding, FeatureCritic
from lightning_modules.training.manual import ManualModule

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


class GanModule(ManualModule):
    """One step updates D, then G, then the average of G.

    Validation projects images onto the average, and logs their mean PSNR and squared error.

    Args:
        architecture: Or its fields, as a dictionary.
        settings: Or its fields. By default, those of `GanSettings()`.
        seed: Fixes the initial weights, the latents and the dropout.
    """

    # The prior of the latest validation.
    validated: Prior

    def __init__(
        self,
        architecture: Architecture | dict[str, Any],
        settings: GanSettings | dict[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.architecture = as_settings(Architecture, architecture)
        self.settings = as_settings(GanSettings, settings)
        self.seed = seed
        # As plain values, so that a checkpoint loads with `weights_only`.
        plain = {"architecture": asdict(self.architecture), "settings": asdict(self.settings)}
        self.save_hyperparameters(plain | {"seed": seed})
        with seeded_weights("weights", seed):
            self.generator = new_generator(self.architecture)
            self.discriminator = new_discriminator(self.architecture)
            own = self.settings
            self.autoencoding = Autoencoding(self.architecture) if own.reconstruction else None
            self.feature_critic = FeatureCritic() if own.feature_critic else None
        self.average = deepcopy(self.generator).requires_grad_(False)
        self.projection_psnr = MeanMetric(nan_strategy="disable")
        self.projection_mse = MeanMetric(nan_strategy="disable")

    def forward(self, z: Tensor) -> Tensor:
        """G(z), by the generator that is being trained. `prior()` has the better, averaged one."""
        return self.generator(z)

    @torch.inference_mode(False)
    def prior(self) -> Prior:
        """A copy of D and of the average, with batch statistics measured for its own weights."""
        with seeded_weights():
            generator = new_generator(self.architecture).to(self.device)
        generator.load_state_dict(self.average.state_dict())
        draws = torch.randn(8, 256, self.architecture.latent_dim, generator=stream("statistics"))
        update_bn(draws, generator, self.device)
        return Prior(generator=generator, discriminator=self.discriminator)

    @property
    def critics(self) -> nn.ModuleList:
        return _present(self.discriminator, self.feature_critic)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        players = _present(self.generator, self.autoencoding), self.critics
        return [torch.optim.Adam(player.parameters(), fused=True) for player in players]

    def on_train_start(self) -> None:
        # Set here, after any checkpoint is restored, so that a resumed run obeys new settings.
        for optimiser in self.trainer.optimizers:
            for group in optimiser.param_groups:
                group.update(lr=self.settings.learning_rate, betas=self.settings.betas)
        self.game = find_game(self.settings.loss)  # Merely loading a checkpoint imports nothing.

    def step(self, batches: Sequence[Tensor]) -> None:
        self._require_shape(batches[0])
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            self._seed_step()
            size = self.architecture.latent_dim
            z, *more = (torch.randn(len(real), size, device=self.device) for real in batches)
            # Only the first batch keeps its graph until G's turn. The others are generated again.
            with torch.no_grad():
                fakes = list(map(self.generator, more))
            fake = self.generator(z)
            losses = {
                keys.DISCRIMINATOR_LOSS: self._update_discriminator(batches, [fake, *fakes]),
                keys.GENERATOR_LOSS: self._update_generator(
                    chain([fake], map(self.generator, more)), batches
                ),
            }
        self._update_average()
        self.log_dict(losses, prog_bar=True)

    def on_validation_epoch_start(self) -> None:
        vars(self)["validated"] = self.prior()  # Not as a submodule, which checkpoints would hold.

    def validation_step(self, batch: Any) -> None:
        self._require_shape(images := images_in(batch))
        estimates = projected(images, self.validated)
        self.projection_psnr.update(psnr(estimates, images))
        self.projection_mse.update(mse(estimates, images))
        self.log(keys.PROJECTION_PSNR, self.projection_psnr, batch_size=len(images))
        self.log(keys.PROJECTION_MSE, self.projection_mse, batch_size=len(images))

    def _require_shape(self, images: Tensor) -> None:
        if (shape := tuple(images.shape[1:])) != (own := self.architecture.image_shape):
            raise InputError(f"the images have shape {shape}, but the architecture's have {own}")

    def _seed_step(self) -> None:
        """Ranks draw different z and dropout, and a resumed run draws what it would have."""
        seed = derive_seed("step", self.seed, self.global_step, self.global_rank)
        on_gpu = self.device.type == "cuda"
        (torch.cuda if on_gpu else torch.default_generator).manual_seed(seed)

    def _update_discriminator(self, reals: Sequence[Tensor], fakes: Sequence[Tensor]) -> Tensor:
        def loss(real: Tensor, fake: Tensor) -> Tensor:
            images = torch.cat([real.to(fake.dtype), fake.detach()])
            logits = (critic(images).float().chunk(2) for critic in self.critics)
            return torch.stack([self.game.discriminator_loss(*each) for each in logits]).sum()

        mean = self.descend(map(loss, reals, fakes, strict=True), len(reals), optimisers=[1])
        torch.clear_autocast_cache()  # It holds D's weights from before the step.
        return mean

    def _update_generator(self, fakes: Iterable[Tensor], reals: Sequence[Tensor]) -> Tensor:
        def loss(fake: Tensor, real: Tensor) -> Tensor:
            own, logits = self.settings, (critic(fake).float() for critic in self.critics)
            terms = [self.game.generator_loss(each, own.non_saturating) for each in logits]
            if self.autoencoding:
                terms.append(own.reconstruction * self.autoencoding(self.generator, real))
            return torch.stack(terms).sum()

        self.critics.requires_grad_(False)
        mean = self.descend(map(loss, fakes, reals, strict=True), len(reals), optimisers=[0])
        self.critics.requires_grad_(True)
        return mean

    def _update_average(self) -> None:
        # A short memory at first, so that the average forgets the initial weights.
        decay = min(self.settings.average_decay, 1 - 9 / (self.global_step + 9))
        average, current = list(self.average.parameters()), list(self.generator.parameters())
        get_ema_multi_avg_fn(decay)(average, current, None)


def _present(*networks: nn.Module | None) -> nn.ModuleList:
    return nn.ModuleList(each for each in networks if each is not None)


def projected(images: Tensor, prior: Prior) -> Tensor:
    """The nearest generated images. The search needs gradients."""
    with torch.inference_mode(False):
        return project(images.clone(), prior, thorough=False).x
