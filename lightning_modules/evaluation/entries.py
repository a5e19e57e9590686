"""What one solver scored on one task."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from torch import Tensor

from lightning_modules.evaluation.tasks import Task


class Score(NamedTuple):
    """One test image under one solver and one seed. `metrics` has a value for each name."""

    image_id: str
    metrics: Mapping[str, float]
    seconds: float
    status: str
    seed: int = 0


class Case(NamedTuple):
    """A test image and a solver's estimate of it, each as a batch of one from `pictures_of`."""

    image_id: str
    psnr: float
    truth: Tensor
    estimate: Tensor


class Entry(NamedTuple):
    """One solver on one task. If it does not apply, `note` says why and there are no scores.

    Attributes:
        solver: Its label, or else its name.
        scores: For each seed and image. The pictures, cases and history are the first seed's.
        pictures: Of the first test images.
        search: `fast`, `thorough` or `paper`. It is empty for a user's function.
        options: Those besides λ that the config sets, or that a sweep chose.
        cases: The `worst` image by PSNR, and a `typical` one, near the median.
        history: The lowest objective after each step for the first images, (B, steps), if the
            solver keeps one.
    """

    task: Task
    solver: str
    lam: float | None
    scores: Sequence[Score] = ()
    pictures: Tensor | None = None
    note: str = ""
    search: str = ""
    options: Mapping[str, object] = {}
    cases: Mapping[str, Case] = {}
    history: Tensor | None = None

    def by_image(self, metric: str) -> dict[str, float]:
        """Each image's mean over the seeds. Statistics take these: a seed adds no image."""
        values = defaultdict(list)
        for score in self.scores:
            values[score.image_id].append(score.metrics[metric])
        return {image_id: fmean(each) for image_id, each in values.items()}
