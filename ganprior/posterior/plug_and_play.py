"""Plug-and-play ADMM (Venkatakrishnan, Bouman and Wohlberg 2013), for a denoiser of any size.

Annealed chains add strong noise, which only a denoiser that knows the whole image can undo. This
adds none, so it suits any denoiser. Its constants were chosen on validation photographs.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ganprior.operators import Identity
from ganprior.posterior.model import Linearisation, Posterior
from ganprior.posterior.saved_noise import BLOCK, FLAT_SHARE, noise_in_flat_blocks
from ganprior.runtime.rows import mean_square, numbers_of

# Our denoisers are trained down to this.
LOWEST_SIGMA = 0.002
# With so many measurements for each unknown, and none masked, there is little to fill in.
NEARLY_COMPLETE = 0.6
# Of conjugate gradients in each step. More earn about 0.1 dB when deblurring.
SOLVE_STEPS = 8
# In the first estimate, the noise is at least this, so that few steps of them will do.
FAINTEST_NOISE = 0.03
# Against the operator's gain. Below it, float32's rounding would pass for a measurement.
LOWEST_RIDGE = 1e-4


@dataclass(frozen=True)
class Schedule:
    """σ falls geometrically from `first` to `last` times the first estimate's expected error.

    Args:
        averaged: The estimates of so many last steps are averaged.
        memory: The dual variable forgets slowly, which steadies a denoiser that is no proximal map.
        data_weight: A denoiser smooths more than the prior that it stands for, so y counts more.
        last_pull: A last data step, with this share of the error as σ, puts back what y shows.
        broadest: In the first estimate's Gaussian model, no frequency deviates by more than this.
    """

    steps: int
    first: float
    last: float
    averaged: int
    memory: float
    data_weight: float
    last_pull: float
    broadest: float


CLEANING = Schedule(8, 2, 1, averaged=2, memory=0.9, data_weight=2, last_pull=0.1, broadest=0.15)
FILLING = Schedule(50, 4, 1, averaged=12, memory=0.95, data_weight=2, last_pull=0.1, broadest=0.5)
SMOOTHING = Schedule(8, 4, 2, averaged=2, memory=0.5, data_weight=1, last_pull=0, broadest=0.5)


def plug_and_play(posterior: Posterior, least_noise: float = 0) -> tuple[Tensor, Tensor]:
    """The estimate, and the noise's deviation s, (B, 1)."""
    jacobian, x = Linearisation(posterior, posterior.start), torch.empty_like(posterior.start)
    noise = _noise_level(jacobian).clamp(min=least_noise)
    if isinstance(posterior.problem.operator, Identity):
        y = posterior.problem.y.flatten(1)
        return posterior.denoise(y, noise.clamp(min=LOWEST_SIGMA)), noise
    complete = jacobian.is_whole & (jacobian.observed.shape[1] >= NEARLY_COMPLETE * x.shape[1])
    for schedule, rows in (CLEANING, numbers_of(complete)), (FILLING, numbers_of(~complete)):
        if len(rows):
            x[rows] = _admm(posterior.take(rows), noise[rows], schedule)
    return x, noise


def _admm(posterior: Posterior, noise: Tensor, schedule: Schedule) -> Tensor:
    """From the Gaussian estimate x, and u = 0, it repeats

    v ← argmin ‖y − Tv‖²/s² + ‖v − (x − u)‖²/σ²,  u ← u + v − x,  x ← D(v + u, σ).

    u is kept as Tᵀw, so that conjugate gradients need find only the change in w.
    """
    jacobian = Linearisation(posterior, posterior.start)
    x, error = _gaussian_estimate(jacobian, noise, schedule.broadest)
    dual, total = torch.zeros_like(jacobian.measured), torch.zeros_like(x)
    falling, lowest_ridge = schedule.steps - schedule.averaged, LOWEST_RIDGE * jacobian.gain

    def data_step(x: Tensor, ridge: Tensor, dual: Tensor | float) -> Tensor:
        nonlocal jacobian
        jacobian = jacobian if posterior.linear else Linearisation(posterior, x)
        unexplained = jacobian.residual(x) - ridge * dual
        return jacobian.solve(lambda v: v, ridge + lowest_ridge, unexplained, SOLVE_STEPS)

    for step in range(schedule.steps):
        height = (schedule.first / schedule.last) ** max(0, 1 - step / falling)
        sigma = (error * schedule.last * height).clamp(min=LOWEST_SIGMA)
        change = data_step(x, (noise / sigma).square() / schedule.data_weight, dual)
        dual = schedule.memory * (dual + change) * (step > 0)
        x = posterior.denoise(x + jacobian.transposed(change + dual), sigma, turn=step)
        total += x * (step >= falling)
    x = total / schedule.averaged
    if schedule.last_pull:
        change = data_step(x, (noise / (schedule.last_pull * error)).square(), 0)
        x = x + jacobian.transposed(change)
    return x.clamp(0, 1)


def _gaussian_estimate(
    jacobian: Linearisation, noise: Tensor, broadest: float
) -> tuple[Tensor, Tensor]:
    """μ + ΣJᵀ(JΣJᵀ + s²I)⁻¹r, and its root mean square error on a draw from N(μ, Σ)."""
    posterior, limit = jacobian.posterior, torch.full_like(noise, broadest)
    variance = noise.square() + FAINTEST_NOISE**2 * jacobian.gain

    def covariance(v: Tensor) -> Tensor:
        return posterior.covariance_times(v, limit)

    def explain(residual: Tensor) -> Tensor:
        weights = jacobian.solve(covariance, variance, residual, SOLVE_STEPS)
        return covariance(jacobian.transposed(weights))

    draw = posterior.draw(posterior.noise(posterior.start, "draw"), limit)
    error = explain(jacobian.times(draw) + noise * jacobian.probe("draw")) - draw
    return posterior.start + explain(jacobian.residual()), mean_square(error).sqrt()


def _noise_level(jacobian: Linearisation) -> Tensor:
    """From the flattest blocks of y, if it is a whole image, and otherwise from a residual."""
    y = jacobian.posterior.problem.y
    whole = jacobian.is_whole[:, None] & (y.ndim == 4 and not y.is_complex())
    if not whole.any():
        return _noise_in_residual(jacobian.posterior)
    direct = noise_in_flat_blocks(y).view(-1, 1)
    return direct if whole.all() else direct.where(whole, _noise_in_residual(jacobian.posterior))


def _noise_in_residual(posterior: Posterior) -> Tensor:
    """Where the image is flat, a smooth estimate leaves only the noise unexplained."""
    x = _admm(posterior, torch.zeros_like(posterior.start[:, :1]), SMOOTHING)
    jacobian = Linearisation(posterior, x)

    def local_energy(measured: Tensor) -> Tensor:
        images = posterior.images(jacobian.transposed(measured)).flatten(1, -3)
        return avg_pool2d(images.square(), BLOCK, ceil_mode=True).sum(1).flatten(1)

    ratios = local_energy(jacobian.residual()) / local_energy(jacobian.probe("unit"))
    return ratios.nanquantile(FLAT_SHARE, 1, keepdim=True).nan_to_num(posinf=0).sqrt()
