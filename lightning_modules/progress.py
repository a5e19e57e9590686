"""One progress bar for a whole stage, on the first rank."""

import sys
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from tqdm import tqdm


class StageProgress(TQDMProgressBar):
    """Lightning's bar, but over a stage and not an epoch, and on standard error."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        self.train_progress_bar = tqdm(disable=True)

    def init_train_tqdm(self) -> Any:
        trainer = self.trainer
        done = trainer.fit_loop.total_batch_idx + 1
        left = (trainer.max_steps - trainer.global_step) * trainer.accumulate_grad_batches
        return progress_bar(trainer, self.title, done + left, done)

    def init_validation_tqdm(self) -> Any:
        return tqdm(disable=True)

    # Validation is one batch, and an evaluation counts its jobs over all ranks.
    init_sanity_tqdm = init_test_tqdm = init_validation_tqdm

    def on_train_epoch_start(self, *_: Any) -> None:
        """The bar goes on."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        """Lightning's draws at every batch, which floods a log file and makes a GPU wait."""
        if self.train_progress_bar.update():  # Once a second.
            self.train_progress_bar.set_postfix(trainer.progress_bar_metrics)

    def on_exception(self, *_: Any, **__: Any) -> None:
        self.train_progress_bar.close()  # So that the error is the last line.


def progress_bar(trainer: Trainer, title: str, total: int, done: int = 0) -> tqdm:
    """It is hidden if the Trainer has another bar, or none."""
    shown = trainer.is_global_zero and isinstance(trainer.progress_bar_callback, StageProgress)
    return tqdm(
        desc=title, total=total, initial=done, mininterval=1, disable=not shown, file=sys.stderr
    )
