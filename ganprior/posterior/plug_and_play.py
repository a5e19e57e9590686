"""Plug-and-play ADMM (Venkatakrishnan, Bouman and Wohlberg 2013), for a denoiser of any size.

Annealed chains add strong noise, which only a denoiser that knows the whole image can undo. This
adds none, so it suits any denoiser. Its constants were chosen on validation photographs.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ganprior.operators import Identity
from ganprior.posterior.data_fit import DataFit
from ganprior.posterior.model import Posterior
from ganprior.posterior.saved_noise import noise_in_flat_blocks
from ganprior.runtime.rows import numbers_of

# Our denoisers are trained down to this.
LOWEST_SIGMA = 0.002
# With so many measurements for each unknown, and none masked, there is little to fill in.
NEARLY_COMPLETE = 0.6
# A last data step, at this share of the expected error, puts back what y shows beyond doubt.
LAST_PULL = 0.1


@dataclass(frozen=True)
class Schedule:
    """σ falls geometrically from `first` to `last` times the Gaussian estimate's expected error.

    Args:
        averaged: The estimates of so many last steps are averaged.
        memory: The dual variable forgets slowly, which steadies a denoiser that is no proximal map.
        data_weight: A denoiser smooths more than the prior that it stands for, so y counts more.
    """

    steps: int
    first: float
    last: float
    averaged: int
    memory: float
    data_weight: float


CLEANING = Schedule(8, first=2, last=1, averaged=2, memory=0.9, data_weight=2)
FILLING = Schedule(50, first=4, last=1, averaged=12, memory=0.95, data_weight=2)


def plug_and_play(posterior: Posterior, least_noise: float = 0) -> tuple[Tensor, Tensor]:
    """The estimate, and the noise's deviation s, (B, 1)."""
    fit, x = DataFit(posterior), torch.empty_like(posterior.start)
    noise = _noise_level(fit).clamp(min=least_noise)
    if isinstance(posterior.problem.operator, Identity):
        y = posterior.problem.y.flatten(1)
        return posterior.denoise(y, noise.clamp(min=LOWEST_SIGMA)), noise
    share = fit.jacobian.observed.shape[1] / x.shape[1]
    complete = fit.jacobian.is_whole & (share >= NEARLY_COMPLETE)
    for schedule, rows in (CLEANING, numbers_of(complete)), (FILLING, numbers_of(~complete)):
        if len(rows):
            x[rows] = _admm(DataFit(posterior.take(rows)), noise[rows], schedule)
    return x, noise


def _admm(fit: DataFit, noise: Tensor, schedule: Schedule) -> Tensor:
    """From the Gaussian estimate v, and u = 0, it repeats

    x ← D(v + u, σ),  v ← argmin ‖y − Tv‖²/s² + ‖v − (x − u)‖²/σ²,  u ← u + v − x.
    """
    posterior, error = fit.posterior, fit.expected_error(noise)
    fitted = posterior.start + fit.gaussian_estimate(fit.jacobian.residual(), noise)
    dual, total = torch.zeros_like(fitted), torch.zeros_like(fitted)
    falling = schedule.steps - schedule.averaged
    for step in range(schedule.steps):
        height = (schedule.first / schedule.last) ** max(0, 1 - step / falling)
        sigma = (error * schedule.last * height).clamp(min=LOWEST_SIGMA)
        x = posterior.denoise(fitted + dual, sigma, turn=step)
        fitted = fit.nearest(x - dual, (noise / sigma).square() / schedule.data_weight, x)
        dual = schedule.memory * (dual + fitted - x)
        total += x * (step >= falling)
    x = total / schedule.averaged
    return fit.nearest(x, (noise / (LAST_PULL * error)).square(), x).clamp(0, 1)


def _noise_level(fit: DataFit) -> Tensor:
    """From the flattest blocks of y, if it is a whole image.

    Otherwise from those of the Gaussian estimate, against the same for noise of unit deviation.
    """
    posterior, jacobian, y = fit.posterior, fit.jacobian, fit.posterior.problem.y
    whole = jacobian.is_whole[:, None] & (y.ndim == 4 and not y.is_complex())
    direct = noise_in_flat_blocks(y).view(-1, 1) if whole.any() else 0
    if whole.all():
        return direct
    seen, unit = (
        noise_in_flat_blocks(posterior.images(fit.gaussian_estimate(r, 0 * jacobian.gain)))
        for r in (jacobian.residual(), jacobian.probe("unit"))
    )
    return torch.where(whole, direct, (seen / unit).nan_to_num(posinf=0).view(-1, 1))
