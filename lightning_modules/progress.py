"""One progress bar for a whole stage, on the first rank."""

from typing import Any

from lightning import Callback, LightningModule, Trainer
from tqdm import tqdm


class TrainingProgress(Callback):
    """Steps out of `max_steps`, with the latest losses."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.bar = tqdm(disable=True)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.bar = progress_bar(trainer, self.title, trainer.max_steps, trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            losses = {name: f"{loss:.2f}" for name, loss in trainer.callback_metrics.items()}
            self.bar.set_postfix(losses, refresh=False)
        self.bar.update()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.bar.close()

    on_exception = on_train_end  # So that the error is the last line.


def progress_bar(trainer: Trainer, title: str, total: int, done: int = 0) -> tqdm:
    return tqdm(
        desc=title, total=total, initial=done, mininterval=1, disable=not trainer.is_global_zero
    )
