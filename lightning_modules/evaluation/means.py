"""Mean scores as torchmetrics, which Lightning's loggers and callbacks see."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import torch
from lightning import LightningModule
from torch import nn
from torchmetrics import MeanMetric

from lightning_modules.evaluation.tasks import Task


class MeanScores(nn.Module):
    """A mean for each metric and each pair of a task and a solver, logged as `metric/task/solver`.

    Args:
        options: Those of a torchmetrics `Metric`.
    """

    def __init__(
        self, pairs: Iterable[tuple[Task, str]], metrics: Iterable[str], **options: Any
    ) -> None:
        super().__init__()
        self.by_name = {
            _name(metric, *pair): MeanMetric(**options) for pair, metric in product(pairs, metrics)
        }
        self.means = nn.ModuleList(self.by_name.values())  # A ModuleDict takes no name with a dot.

    def log(
        self,
        module: LightningModule,
        task: Task,
        solver: str,
        scores: Mapping[str, Sequence[float]],
    ) -> None:
        """Add each image's scores, by metric."""
        for metric, values in scores.items():
            mean = self.by_name[name := _name(metric, task, solver)]
            mean.update(torch.tensor(values, device=module.device))
            module.log(name, mean, batch_size=len(values))


def _name(metric: str, task: Task, solver: str) -> str:
    return f"{metric}/{task}/{solver}"
