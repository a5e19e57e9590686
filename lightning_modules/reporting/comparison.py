"""What each solver made of the first test images, and of its typical and worst ones."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ganprior.operators import Fourier, Operator, Weighted
from lightning_modules.data.whole import Photographs
from lightning_modules.evaluation.details import overview, pictured_count, pictures_of
from lightning_modules.evaluation.images import first_batches
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting import labels

# Label → a row of images.
Strips = dict[str, Tensor]
CASES = "typical", "worst"


def comparison(results: Results, task: Task) -> Strips:
    """Label → images: the truth, the measurement, and then the solvers, best first.

    Of photographs these are enlarged details, and the whole images come before them.
    """
    test, given = results.tests[task], defaultdict(list)
    for batch in first_batches(test, pictured_count(test)):
        truth, y, operator = results.experiment_for(task).measure(task, test.part(batch))
        if isinstance(test, Photographs):
            given["photograph"].append(overview(truth))
        for label, x in ("truth", truth), _measurement(y, operator, truth):
            given[label].append(pictures_of(x, truth, test, batch))
    entries = results.leaderboards[task]
    solved = {labels.label(results, e): e.pictures for e in entries if e.pictures is not None}
    sampled = results.uncertainties[task].pictures if task in results.uncertainties else {}
    rows = {label: torch.cat(x) for label, x in given.items()} | solved | sampled
    if task.view == "pairs":  # Each pair takes two cells.
        return {label: x[: pictured_count(test) // 2].flatten(0, 1) for label, x in rows.items()}
    return rows


def cases(results: Results, task: Task) -> dict[str, tuple[Tensor, list[float]]]:
    """Label → a row with the truth and the estimate of each of `CASES`, and their PSNR."""
    rows = {}
    for entry in results.leaderboards[task]:
        # Of fewer than three images, the typical one is also the best or the worst.
        if entry.cases and len(results.tests[task].ids) > 2:
            chosen = [entry.cases[name] for name in CASES]
            images = [x.reshape(-1, *x.shape[-3:]) for c in chosen for x in (c.truth, c.estimate)]
            rows[labels.label(results, entry)] = torch.cat(images), [c.psnr for c in chosen]
    return rows


def _measurement(y: Tensor, operator: Operator, truth: Tensor) -> tuple[str, Tensor]:
    """A label, and y as images of the truth's shape."""
    if truth.ndim == 5:  # A pair's mixture is beside a blank.
        return "measurement", torch.stack([y, torch.ones_like(y)], 1)
    if isinstance(operator, Weighted):  # Counts are shown as the brightness that they stand for.
        y, operator = y / operator.weights.where(operator.weights != 0, 1), operator.inner
    if y.ndim == 4 and y.shape[1] in (1, truth.shape[1]) and not y.is_complex():
        return "measurement", interpolate(y.float(), truth.shape[2:]).expand_as(truth)
    back = operator.adjoint(y, truth.shape[1:])
    if not isinstance(operator, Fourier):
        back = back.nan_to_num()
        back = 0.5 + back / (4 * back.std((1, 2, 3), keepdim=True) + 1e-9)
    return "measurement, Aᵀy", back
