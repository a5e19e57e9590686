"""What each solver made of the first test images."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ganprior.operators import Fourier
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.scoring import PICTURED_IMAGES
from lightning_modules.evaluation.tasks import Task


def comparison(results: Results, task: Task) -> dict[str, Tensor]:
    """Label → images: the truth, the measurement, and then the solvers, best first."""
    truth, y, operator = results.experiment.measure(task, results.test.part(slice(PICTURED_IMAGES)))
    if y.ndim == 4 and y.shape[1] in (1, truth.shape[-3]) and not y.is_complex():
        enlarged = interpolate(y.float(), truth.shape[-2:])
        measured = {"measurement": enlarged.expand(-1, *truth.shape[-3:])}
    elif isinstance(operator, Fourier):
        measured = {"measurement, Aᵀy": operator.adjoint(y, truth.shape[1:])}
    else:
        back = operator.adjoint(y, truth.shape[1:]).nan_to_num()
        measured = {"measurement, Aᵀy": 0.5 + back / (4 * back.std((1, 2, 3), keepdim=True) + 1e-9)}
    entries = results.leaderboards[task]
    solved = {entry.solver: entry.pictures for entry in entries if entry.pictures is not None}
    sampled = results.uncertainties[task].pictures if task in results.uncertainties else {}
    rows = {"truth": truth, **measured, **solved, **sampled}
    if truth.ndim == 5:  # Each pair takes two cells, and its measurement is beside a blank.
        rows["measurement"] = torch.stack([y, torch.ones_like(y)], 1)
        rows = {label: pairs[: PICTURED_IMAGES // 2].flatten(0, 1) for label, pairs in rows.items()}
    return {label: images.cpu() for label, images in rows.items()}
