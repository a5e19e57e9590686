"""The stage after the GAN: an encoder (Raj 2019), which also starts searches, and G's curvature."""

from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.utils.data import DataLoader

from ganprior import Prior
from ganprior.architecture import Architecture
from ganprior.errors import InputError
from ganprior.priors.curvature import measure_inverse_curvature
from ganprior.priors.networks import new_encoder
from ganprior.runtime.seeds import derive_seed, seeded_weights
from ganprior.solvers.latent import LARGEST_DENSE
from lightning_modules.reporting import keys
from lightning_modules.training.manual import planned_steps

LATENT_WEIGHT = 0.1
LEARNING_RATE = 1e-3


class EncoderModule(LightningModule):
    """E learns to undo the frozen G on G(z) + noise. It needs no data.

    Args:
        architecture: E's. By default, that of the generator.
    """

    def __init__(
        self,
        prior: Prior,
        batch_size: int = 64,
        seed: int = 0,
        architecture: Architecture | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters({"batch_size": int(batch_size), "seed": seed})
        self.prior = prior
        self.batch_size = batch_size
        self.seed = seed
        if (architecture := architecture or prior.architecture) is None:
            raise InputError("give the encoder an architecture, since this generator has none")
        with seeded_weights("encoder", seed):
            self.encoder = new_encoder(architecture)

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def train_dataloader(self) -> DataLoader:
        if self.trainer.max_steps < 0:
            raise InputError("EncoderModule reads no images, so its Trainer needs max_steps")
        turns: Any = range(self.trainer.max_steps * self.trainer.accumulate_grad_batches)
        return DataLoader(turns, batch_size=None)

    def configure_optimizers(self) -> Any:
        fused = not self.trainer.gradient_clip_val  # Lightning cannot clip for a fused one.
        optimiser = torch.optim.Adam(self.encoder.parameters(), LEARNING_RATE, fused=fused)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, planned_steps(self))
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]

    def training_step(self, batch: object) -> Tensor:
        number = self.trainer.fit_loop.total_batch_idx
        seed = derive_seed("encoder", self.seed, number, self.global_rank)
        draws: Any = {
            "generator": torch.Generator(self.device).manual_seed(seed),
            "device": self.device,
        }
        z = torch.randn(self.batch_size, self.prior.latent_dim, **draws)
        x = self.prior(z).float()
        # Mostly small, as near the end of a descent, but up to 1, as at its start.
        deviation = torch.rand(len(x), 1, 1, 1, **draws).square()
        estimate = self.encoder(x + deviation * torch.randn(x.shape, **draws))
        image_error = (self.prior(estimate) - x).square().sum()
        loss = (image_error + LATENT_WEIGHT * (estimate - z).square().sum()) / len(x)
        self.log(keys.ENCODER_LOSS, loss, prog_bar=True, batch_size=len(x))
        return loss

    def finished_prior(self) -> Prior:
        self.prior.encoder = self.encoder.requires_grad_(False).eval()
        if self.prior.latent_dim <= LARGEST_DENSE:  # No search uses a larger one.
            self.prior.inverse_curvature = measure_inverse_curvature(self.prior)
        self.prior.info |= {"encoder_steps": self.global_step, "tuned": False}
        return self.prior
