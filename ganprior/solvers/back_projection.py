"""The classical inverse of the Radon transform."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fft import irfft, rfft
from torch.nn.functional import pad

from ganprior.operators.radon import Radon, rotated
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.solution import Solution
from ganprior.solvers.solver import Solver, conclude

# A gap this many times the typical one is a missing wedge, which its neighbours do not stand for.
WIDEST_GAP = 4


@dataclass(frozen=True, kw_only=True)
class FilteredBackProjection(Solver):
    """x(p) = Σ_θ Δθ · (h ∗ y_θ)(t_θ(p)), with the ramp filter h (Kak and Slaney 1988, ch. 3)."""

    needs: tuple[str, ...] = ("sinogram",)

    def run(self, problem: Problem, prior: Prior) -> Solution:
        plain = problem.unweighted()  # Counts of photons are a multiple of the sinogram.
        radon, (_, height, width) = plain.operator, problem.shape
        assert isinstance(radon, Radon)
        views = _ramp_filtered(pad(plain.y.mT, (1, 2))) * _shares(radon.angles).float()[:, None]
        x, detectors = problem.y.new_zeros(len(problem), *problem.shape), problem.y.shape[2]
        for angle, view in zip(radon.angles.tolist(), views.unbind(2), strict=True):
            t = rotated(angle, height, width)[0].to(x.device)
            place = (t + radon.offset + detectors // 2 + 1).clamp(0, detectors + 1)
            x += view[..., place.long()].lerp(view[..., place.long() + 1], place.frac())
        if radon.circle:
            x *= torch.hypot(*rotated(0, height, width)).to(x.device) <= width // 2
        return conclude(problem, x, "back-projection")


def _ramp_filtered(views: Tensor) -> Tensor:
    """The filter is sampled in space, since a sampled |ω| would lose the mean."""
    length = 2 * views.shape[-1]
    index = torch.arange(length, device=views.device)
    distance = index.minimum(length - index)
    taps = (-(distance % 2) / (math.pi * distance).square()).where(distance > 0, 1 / 4)
    return irfft(rfft(views, length) * rfft(taps), length)[..., : views.shape[-1]]


def _shares(degrees: Tensor) -> Tensor:
    """Δθ: half of the gaps to each view's neighbours, around the half turn."""
    angles, order = degrees.remainder(180).sort()
    gaps = angles.diff(append=angles[:1] + 180)
    gaps = gaps.minimum(WIDEST_GAP * gaps[gaps > 1e-3].median())
    return (math.pi * (gaps + gaps.roll(1)) / (2 * gaps.sum()))[order.argsort()]
