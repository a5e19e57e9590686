"""Image quality on [0, 1]: (estimate, truth), each (B, C, H, W) → a value for each image."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics.functional.image import (
    peak_signal_noise_ratio,
    structural_similarity_index_measure,
)

from ganprior.errors import InputError, look_up
from ganprior.importing import imported, is_import_path
from ganprior.operators import Operator, grey
from ganprior.runtime.precision import true_float32
from ganprior.runtime.rows import energy, where_rows
from lightning_modules.evaluation.perceptual import dino_distance, lpips

PSNR_CAP = 100
SSIM_RADIUS = 5
DEVIATIONS_IN_90 = 1.645


def mse(estimate: Tensor, truth: Tensor) -> Tensor:
    return (estimate - truth).square().mean((1, 2, 3))


def psnr(estimate: Tensor, truth: Tensor) -> Tensor:
    """In dB, capped so that an exact image leaves a mean finite."""
    decibels = peak_signal_noise_ratio(estimate, truth, 1.0, reduction="none", dim=(1, 2, 3))
    return decibels.clamp(max=PSNR_CAP)


def ssim(estimate: Tensor, truth: Tensor) -> Tensor:
    """Gaussian SSIM without the border that padding invents, as papers report it."""
    border = SSIM_RADIUS if min(truth.shape[2:]) > 2 * SSIM_RADIUS else 0
    height, width = truth.shape[2:]
    with true_float32():  # The variances are small differences of large sums.
        _, similarity = structural_similarity_index_measure(
            estimate, truth, data_range=1.0, return_full_image=True
        )
    return similarity[..., border : height - border, border : width - border].mean((1, 2, 3))


def luma(x: Tensor) -> Tensor:
    """BT.601's Y, from 16/255 to 235/255, on which super-resolution is scored."""
    return (16 + 219 * (x if x.shape[1] == 1 else grey().to(x.device)(x))) / 255


def coverage(estimate: Tensor, deviation: Tensor, truth: Tensor) -> Tensor:
    """The share of each image's values that lie in their 90% interval."""
    return ((estimate - truth).abs() <= DEVIATIONS_IN_90 * deviation).flatten(1).float().mean(1)


def in_best_order(estimate: Tensor, truth: Tensor) -> Tensor:
    """A mixture does not say which image is first, so pairs, (B, 2, C, H, W), may be swapped."""
    if truth.ndim == 4:
        return estimate
    kept, swapped = (energy(x - truth) for x in (estimate, estimate.flip(1)))
    return where_rows(swapped < kept, estimate.flip(1), estimate)


def for_scoring(estimate: Tensor, y: Tensor, operator: Operator, truth: Tensor) -> Tensor:
    """Of the images that y cannot tell from the estimate, the nearest to the truth.

    `auto` would clean noisy known pixels, but all solvers are scored with the same ones.
    """
    return in_best_order(operator.aligned(operator.keep_known(estimate, y), truth), truth)


class Metric(NamedTuple):
    """A function of (estimate, truth) with a value for each image, and its heading in a table."""

    function: Callable[[Tensor, Tensor], Tensor]
    higher_is_better: bool
    title: str

    def __call__(self, estimate: Tensor, truth: Tensor) -> list[float]:
        """For a pair, the mean of its two images in their better order."""
        flat = [x.flatten(0, -4) for x in (in_best_order(estimate, truth), truth)]
        answer = self.function(*(x.clone() for x in flat))  # A user's may write to them.
        try:
            values = torch.as_tensor(answer).double().reshape(len(flat[0]))
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"the metric {self.title} must give a number for each image"
            ) from error
        if not values.isfinite().all():
            raise InputError(f"the metric {self.title} gave a value that is not finite")
        return values.view(len(truth), -1).mean(1).tolist()


METRICS = {
    "psnr": Metric(psnr, True, "PSNR (dB)"),
    "ssim": Metric(ssim, True, "SSIM"),
    "mse": Metric(mse, False, "MSE"),
    "lpips": Metric(lpips, False, "LPIPS"),
    "dino": Metric(dino_distance, False, "DINOv2"),
}
# These download a network.
PERCEPTUAL = "lpips", "dino"
# Every row has these, whichever metrics a config names.
STANDARD = {name: METRICS[name] for name in ("psnr", "ssim", "mse")}
DEFAULT_METRICS: Mapping[str, Metric] = {name: METRICS[name] for name in ("psnr", "ssim")}


def find_metrics(names: Iterable[str]) -> dict[str, Metric]:
    """Each is a name in `METRICS`, or the import path of a function."""
    if not (metrics := {name: _find_metric(name) for name in names}):
        raise InputError("an experiment needs at least one metric")
    return metrics


def _find_metric(name: str) -> Metric:
    if not is_import_path(name):
        metric = look_up("metric", name, METRICS)
        if name in PERCEPTUAL:  # Its download must not fail after the solving.
            metric(*torch.zeros(2, 1, 3, 1, 1))
        return metric
    if not callable(function := imported("metric", name)) or isinstance(function, type):
        raise InputError(f"the metric {name} must be a function of (estimate, truth)")
    # The attribute is that of torchmetrics, where None means that it is not known.
    higher_is_better = getattr(function, "higher_is_better", None) is not False
    return Metric(function, higher_is_better, name.replace(":", ".").rpartition(".")[2])


def all_metrics(estimate: Tensor, truth: Tensor) -> list[list[float]]:
    """PSNR, SSIM and squared error for each image."""
    return [metric(estimate, truth) for metric in STANDARD.values()]
