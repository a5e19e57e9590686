"""Scoring solvers in a user's own script, with a plain `Trainer` and `DataLoader`."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from ganprior import InputError, Prior
from lightning_modules.data import HeldOut
from lightning_modules.data.batches import images_in
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.means import MeanScores
from lightning_modules.evaluation.methods import Listed
from lightning_modules.evaluation.metrics import DEFAULT_METRICS, find_metrics, for_scoring
from lightning_modules.evaluation.tasks import Task, parse_tasks


class EvaluationModule(LightningModule):
    """Measures each batch of images, solves it, and logs the means as `metric/task/solver`.

    A batch is (B, C, H, W), as floats on [0, 1] or bytes, or whatever else `images_in` takes. The
    arguments are as in a config of `evaluate-solvers`, but nothing is swept or trained first.
    """

    def __init__(
        self,
        prior: Prior,
        problems: Iterable[Listed] = ("sensing",),
        solvers: Sequence[Listed] = ("auto",),
        metrics: Iterable[str] = tuple(DEFAULT_METRICS),
        search: str = "fast",
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.prior, self.metrics = prior, find_metrics(metrics)
        self.experiment = Experiment(prior, parse_tasks(problems, solvers), search, seed)
        tasks = self.experiment.tasks
        if any(method.grids for method in self.experiment.methods.values()):
            raise InputError("only evaluate-solvers sweeps an option; give each one value")
        if any(task.recipe or task.test_set or task.images for task in tasks):
            raise InputError("recipe, test_set and images are for evaluate-solvers")
        if any(task.view == "pairs" for task in tasks):
            raise InputError("mixtures are for evaluate-solvers, which pairs the images")
        self.means = MeanScores([(t, solver) for t in tasks for solver in t.solvers], self.metrics)
        self.seen = 0

    def on_test_start(self) -> None:
        self.seen = 0

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        if dataloader_idx:
            raise InputError("test one DataLoader at a time, or their means would be mixed")
        images = self._checked(images_in(batch))
        # An image's place in the dataset fixes its noise. The ranks take images in turns.
        places = range(self.seen, self.seen + len(images))
        ids = [str(place * self.trainer.world_size + self.global_rank) for place in places]
        self.seen += len(images)
        for task in self.experiment.tasks:
            for solver, scores in self._scores(task, images, ids).items():
                self.means.log(self, task, solver, scores)

    on_validation_start, validation_step = on_test_start, test_step

    @torch.inference_mode(False)  # Solvers differentiate through y and the operator.
    @torch.no_grad()
    def _scores(self, task: Task, images: Tensor, ids: list[str]) -> dict[str, dict]:
        """By solver, and then by metric."""
        truth, y, operator = self.experiment.measure(task, HeldOut(images.clone(), ids))
        scores = {}
        for solver in task.solvers:
            solution = self.experiment.solve(task, solver, y, operator, truth.shape[1:])
            pair = task.scored(for_scoring(solution.x, y, operator, truth)), task.scored(truth)
            scores[solver] = {name: metric(*pair) for name, metric in self.metrics.items()}
        return scores

    def _checked(self, images: Tensor) -> Tensor:
        if (shape := self.prior.image_shape) and images.shape[1:] != shape:
            raise InputError(f"the prior is for images of {shape}, not {tuple(images.shape[1:])}")
        # Training allows some overshoot, but no solver could match it.
        if not ((images >= 0) & (images <= 1)).all():
            raise InputError("images must be on [0, 1]; leave out any normalisation")
        return images
