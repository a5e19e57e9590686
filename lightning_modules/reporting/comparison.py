"""What each solver made of the first test images."""

from torch import Tensor
from torch.nn.functional import interpolate

from lightning_modules.evaluation.experiment import Task
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.scoring import PICTURED_IMAGES


def comparison(results: Results, task: Task) -> dict[str, Tensor]:
    """Label → images: the truth, the measurement, and then the solvers, best first."""
    truth, y, operator = results.experiment.measure(task, results.test.part(slice(PICTURED_IMAGES)))
    if y.ndim == 4:
        measured = {"measurement": interpolate(y, truth.shape[2:]).expand_as(truth)}
    else:
        back = operator.adjoint(y, truth.shape[1:])
        measured = {"measurement, Aᵀy": 0.5 + back / (4 * back.std((1, 2, 3), keepdim=True))}
    entries = results.leaderboards[task]
    solved = {entry.solver: entry.pictures for entry in entries if entry.pictures is not None}
    return {label: images.cpu() for label, images in {"truth": truth, **measured, **solved}.items()}
