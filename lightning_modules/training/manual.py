"""Manual optimisation that obeys the Trainer's gradient clipping and accumulation."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from ganprior.errors import InputError
from lightning_modules.data.batches import images_in, require_unit_range


class ManualModule(LightningModule, ABC):
    """A module with several optimisers, which learns from batches of images.

    It collects `accumulate_grad_batches` batches, and then calls `step` on them all. So each
    player of a game sees every batch before the other moves, as it would one large batch.
    """

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.batches: list[Tensor] = []

    @abstractmethod
    def step(self, batches: Sequence[Tensor]) -> None:
        """One step of training, on batches of images on [0, 1]."""

    def configure_callbacks(self) -> Sequence[Callback]:
        # Lightning refuses both settings under manual optimisation, between this hook and `setup`.
        self._withheld = self.trainer.gradient_clip_val, self.trainer.accumulate_grad_batches
        self.trainer.gradient_clip_val, self.trainer.accumulate_grad_batches = None, 1
        return []

    def setup(self, stage: str) -> None:
        self.trainer.gradient_clip_val, self.trainer.accumulate_grad_batches = self._withheld
        self.batches = []

    def training_step(self, batch: Any, batch_idx: int) -> None:
        self.batches.append(images_in(batch))
        if batch_idx == 0:  # Only once, since a GPU must be waited for.
            require_unit_range(self.batches[0])
        if len(self.batches) == self.trainer.accumulate_grad_batches or self.trainer.is_last_batch:
            batches, self.batches = self.batches, []
            self.step(batches)
        else:
            self._forget_logged()

    def _forget_logged(self) -> None:
        """Under manual optimisation, Lightning would log the last step's losses as this one's."""
        for result in (self.trainer._results or {}).values():
            if result.meta.fx == "training_step" and not result.meta.on_epoch:
                result.reset()

    def descend(self, losses: Iterable[Tensor], count: int, optimisers: Sequence[int]) -> Tensor:
        """Step down the mean of `count` losses, and return it.

        Args:
            losses: Lazy, so that only one graph is in memory at a time.
            optimisers: Their places in `configure_optimizers`. Their weights are clipped together.
        """
        chosen = [self.trainer.optimizers[index] for index in optimisers]
        for optimiser in chosen:
            optimiser.zero_grad()
        values = []
        for loss in losses:
            self.manual_backward(loss / count)
            values.append(loss.detach())
        self._clip([p for each in chosen for group in each.param_groups for p in group["params"]])
        for index, optimiser in zip(optimisers, chosen, strict=True):
            if index == 0:
                self.optimizers()[0].step()  # type: ignore[index]
            else:  # This keeps mixed precision, but is not counted in `global_step`.
                self.trainer.strategy.optimizer_step(optimiser, closure=lambda: None)
        return torch.stack(values).mean()

    def _clip(self, weights: list[Tensor]) -> None:
        """Lightning's `clip_gradients` takes one optimiser, and refuses a fused one."""
        if limit := self.trainer.gradient_clip_val:
            if scaler := self.trainer.scaler:  # Under float16, the gradients are still scaled.
                limit *= scaler.get_scale()
            by_value = self.trainer.gradient_clip_algorithm == "value"
            (clip_grad_value_ if by_value else clip_grad_norm_)(weights, limit)


def planned_steps(module: LightningModule) -> int:
    """The length of the training, over which a learning rate decays."""
    trainer = module.trainer
    # Lightning's estimate starts the loader, which would be before a checkpoint has set the step.
    steps = trainer.max_steps if trainer.max_steps > 0 else trainer.estimated_stepping_batches
    if not 0 < steps < float("inf"):
        raise InputError(f"{type(module).__name__} needs a Trainer with max_steps or max_epochs")
    return int(steps)
