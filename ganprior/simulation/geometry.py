"""What a sinogram, (detectors, views), shows of its own geometry.

Each view's centre of mass is that of the object, projected: c + a cos θ + b sin θ, where c is the
place of the axis (Azevedo et al. 1990).
"""

import torch
from torch import Tensor

# In detectors. A smaller offset may be the sampling's own, and a larger is rounded to the second,
# so that a stack's slices share a projector.
SMALLEST_OFFSET, OFFSET_STEP = 0.2, 0.05
# An offset counts beyond so many standard errors, and a whole turn if it fits so many times better.
CLEAR = 5
# Of the views' masses. If they scatter more, the object left the detector, and its centre with it.
MOST_SCATTER = 0.05
FEWEST_VIEWS = 8


def even_angles(sinogram: Tensor) -> Tensor:
    """In degrees, over half a turn, unless a whole one clearly fits better."""
    half = torch.arange(views := sinogram.shape[1]) * 180 / views
    scatter, scatter_if_whole = (_fit(sinogram, angles)[2] for angles in (half, 2 * half))
    return 2 * half if scatter > max(SMALLEST_OFFSET, CLEAR * scatter_if_whole) else half


def axis_offset(sinogram: Tensor, angles: Tensor) -> float:
    """From detector `detectors // 2`, or 0 where the sinogram does not clearly show one."""
    offset, error, _ = _fit(sinogram, angles)
    is_clear = abs(offset) > max(SMALLEST_OFFSET, CLEAR * error)
    return OFFSET_STEP * round(offset / OFFSET_STEP) if is_clear else 0.0


def _fit(sinogram: Tensor, degrees: Tensor) -> tuple[float, float, float]:
    """c, its standard error, and the scatter of the centres about the fit."""
    sinogram, theta = sinogram.cpu().double(), degrees.double().deg2rad()
    masses, (detectors, views) = sinogram.sum(0), sinogram.shape
    if views < FEWEST_VIEWS or not masses.std() < MOST_SCATTER * masses.mean():
        return 0.0, torch.inf, torch.inf
    centres = (torch.arange(detectors).double() - detectors // 2) @ sinogram / masses
    design = torch.stack([torch.ones_like(theta), theta.cos(), theta.sin()], 1)
    inverse = design.pinverse()
    scatter = float((centres - design @ inverse @ centres).norm()) / (views - 3) ** 0.5
    return float(inverse[0] @ centres), scatter * float(inverse[0].norm()), scatter
