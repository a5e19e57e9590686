"""How a U-Net is trained, whatever it is for."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from ganprior.priors.unet import Convolution, UNet
from lightning_modules.training.manual import ManualModule, planned_steps
from lightning_modules.training.muon import Muon

MUON_RATE = 0.025
ADAM_RATE = 3e-3
WARM_UP = 20
COOLING_SHARE = 0.8


class UNetModule(ManualModule):
    """Muon trains the hidden convolutions, in a fraction of Adam's steps. Adam trains the rest."""

    def __init__(self, loss_key: str) -> None:
        super().__init__()
        self.loss_key = loss_key

    @abstractmethod
    def loss(self, x: Tensor, number: int) -> Tensor:
        """For a batch of training images on [0, 1]. Its `number` in the run seeds any draws."""

    def configure_optimizers(self) -> Any:
        unets = (module for module in self.modules() if isinstance(module, UNet))
        (network,) = (unet for unet in unets if unet.head.weight.requires_grad)
        layers = (layer for layer in network.modules() if isinstance(layer, Convolution))
        hidden = [layer.weight for layer in layers if layer is not network.head]
        others = [p for p in network.parameters() if all(p is not weight for weight in hidden)]
        optimisers = [
            Muon(hidden, MUON_RATE, weight_decay=0.03, momentum=0.9),
            torch.optim.Adam(others, ADAM_RATE, betas=(0.9, 0.99)),
        ]
        steps = planned_steps(self)

        def share(step: int) -> float:
            return self.pace(step, steps)

        return optimisers, [
            {"scheduler": LambdaLR(o, share), "interval": "step"} for o in optimisers
        ]

    def pace(self, step: int, steps: int) -> float:
        """The share of both learning rates at a step, out of so many."""
        return min(1, (step + 1) / WARM_UP, (1 - step / steps) / COOLING_SHARE)

    def on_train_start(self) -> None:
        # A checkpoint may be from a run of another length, or hold no schedule.
        for schedule in self._schedules():
            schedule.last_epoch = step = self.global_step
            (group,) = schedule.optimizer.param_groups
            group["lr"] = schedule.base_lrs[0] * schedule.lr_lambdas[0](step)

    def step(self, batches: Sequence[Tensor]) -> None:
        first = self.global_step * self.trainer.accumulate_grad_batches
        losses = (self.loss(x, number) for number, x in enumerate(batches, first))
        loss = self.descend(losses, len(batches), optimisers=[1, 0])
        for schedule in self._schedules():
            schedule.step()
        self.log(self.loss_key, loss, prog_bar=True)

    def _schedules(self) -> list[Any]:
        return [config.scheduler for config in self.trainer.lr_scheduler_configs]


def clipped_error(estimate: Tensor, x: Tensor) -> Tensor:
    """The estimate will be clipped, so beyond a black or a white pixel it is exact."""
    return torch.where(estimate.clamp(0, 1) == x, 0, estimate - x)
