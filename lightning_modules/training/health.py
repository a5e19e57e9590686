"""Stopping a run whose numbers are no longer finite, before it overwrites anything."""

from collections.abc import Iterable
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from ganprior.errors import InputError
from lightning_modules.training.gan import GanModule


class StopOnNaN(Callback):
    """Looks at the losses as often as they are logged, which costs a GPU no further wait."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            logged = trainer.callback_metrics
            _require_finite(trainer, (logged[name] for name in logged if name.startswith("loss/")))

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Validation saves files, so the weights are checked before it."""
        _require_finite(trainer, module.state_dict().values())

    # A network that has no validation is saved after its last step.
    on_train_end = on_validation_start  # type: ignore[assignment]


def _require_finite(trainer: Trainer, tensors: Iterable[Tensor]) -> None:
    finite = all(tensor.isfinite().all() for tensor in tensors)
    if not trainer.strategy.reduce_boolean_decision(finite):
        advice = ", so run again with a lower --gan.learning_rate"
        raise InputError(
            f"training diverged to NaN by step {trainer.global_step}; whatever was saved before "
            f"that is kept{advice if isinstance(trainer.lightning_module, GanModule) else ''}"
        )
