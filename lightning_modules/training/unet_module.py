"""How a U-Net is trained, whatever it is for."""

from abc import ABC, abstractmethod

import torch
from lightning import LightningModule
from torch import Tensor

from ganprior.priors.unet import Convolution, UNet
from lightning_modules.data.batches import on_unit_range

MUON_RATE = 0.025
ADAM_RATE = 3e-3
WARM_UP = 20
COOLING_SHARE = 0.8


class UNetModule(LightningModule, ABC):
    """Muon trains the hidden convolutions, in a fraction of Adam's steps. Adam trains the rest."""

    # Of both learning rates.
    pace = 1.0

    def __init__(self, loss_key: str) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.loss_key = loss_key

    @abstractmethod
    def loss(self, x: Tensor) -> Tensor:
        """For a batch of training images on [0, 1]."""

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        unets = (module for module in self.modules() if isinstance(module, UNet))
        (network,) = (unet for unet in unets if unet.head.weight.requires_grad)
        layers = (layer for layer in network.modules() if isinstance(layer, Convolution))
        hidden = [layer.weight for layer in layers if layer is not network.head]
        others = [p for p in network.parameters() if all(p is not weight for weight in hidden)]
        return [
            torch.optim.Muon(hidden, MUON_RATE, weight_decay=0.03, momentum=0.9),
            torch.optim.Adam(others, ADAM_RATE, betas=(0.9, 0.99)),
        ]

    def training_step(self, batch: Tensor) -> None:
        muon, adam = self.trainer.optimizers
        left = 1 - self.global_step / self.trainer.max_steps
        share = self.pace * min(1, (self.global_step + 1) / WARM_UP, left / COOLING_SHARE)
        muon.param_groups[0]["lr"], adam.param_groups[0]["lr"] = (
            share * MUON_RATE,
            share * ADAM_RATE,
        )
        loss = self.loss(on_unit_range(batch))
        self.zero_grad()
        self.manual_backward(loss)
        # Stepping through the strategy keeps mixed precision, but is not counted in `global_step`.
        self.trainer.strategy.optimizer_step(adam, closure=lambda: None)
        self.optimizers()[0].step()  # type: ignore[index]
        self.log(self.loss_key, loss.detach())

    def validation_step(self, batch: Tensor) -> None:
        """Validation is the work of callbacks."""


def clipped_error(estimate: Tensor, x: Tensor) -> Tensor:
    """The estimate will be clipped, so beyond a black or a white pixel it is exact."""
    return torch.where(estimate.clamp(0, 1) == x, 0, estimate - x)
