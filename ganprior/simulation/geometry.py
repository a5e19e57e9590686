"""What a sinogram, (detectors, views), shows of its own geometry.

Its moments are the object's, projected (Helgason 1965). So a view's centre of mass is
c + a cos θ + b sin θ, where c is the place of the axis, and its variance is likewise a wave in 2θ.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

# In detectors. Sampling alone moves a centre of mass by up to about this much.
SMALLEST_OFFSET = 0.2
# An offset counts beyond so many standard errors, and a whole turn if it fits so many times better.
CLEAR = 5
# The object has left the detector, and its centre of mass is unknown, if the views' masses scatter
# by this share, or an end of the detector shows this share of the peak.
MOST_SCATTER, MOST_AT_AN_END = 0.05, 0.2
FEWEST_VIEWS = 8


def even_angles(sinogram: Tensor) -> Tensor:
    """In degrees, over half a turn, unless a whole one clearly fits better."""
    half = torch.arange(views := sinogram.shape[1]) * 180 / views
    if not _holds_the_object(sinogram := _without_spikes(sinogram)):
        return half
    centres, variances = _moments(_without_background(sinogram))
    widths = variances / (2 * variances.mean().sqrt())  # These scatter in detectors too.
    scatter, scatter_if_whole = (
        _fit(centres, angles)[2] + _fit(widths, 2 * angles)[2] for angles in (half, 2 * half)
    )
    return 2 * half if scatter > max(SMALLEST_OFFSET, CLEAR * scatter_if_whole) else half


def axis_offset(sinogram: Tensor, angles: Tensor) -> float:
    """From detector `detectors // 2`, or 0 where the sinogram does not clearly show one."""
    if not _holds_the_object(sinogram := _without_spikes(sinogram)):
        return 0.0
    offset, error, _ = _fit(_moments(_without_background(sinogram))[0], angles)
    # What passed for a background may be the object's rim.
    doubt = abs(offset - _fit(_moments(sinogram)[0], angles)[0])
    return offset if abs(offset) > SMALLEST_OFFSET + doubt + CLEAR * error else 0.0


def _without_spikes(sinogram: Tensor) -> Tensor:
    """By a median of three detectors, since one may be dead."""
    padded = pad(sinogram.T.cpu().double(), (1, 1), mode="replicate")
    return padded.unfold(1, 3, 1).median(2).values.T


def _without_background(sinogram: Tensor) -> Tensor:
    """Less the line between the detector's two ends."""
    first, last = sinogram[[0, -1]].mean(1)
    return sinogram - first.lerp(last, torch.linspace(0, 1, len(sinogram)).double())[:, None]


def _holds_the_object(sinogram: Tensor) -> bool:
    masses, ends = sinogram.sum(0), sinogram[[0, -1]]
    is_steady = len(masses) >= FEWEST_VIEWS and masses.std() < MOST_SCATTER * masses.mean()
    return bool(is_steady and ends.abs().quantile(0.9) < MOST_AT_AN_END * sinogram.max())


def _moments(sinogram: Tensor) -> tuple[Tensor, Tensor]:
    """Each view's centre of mass, from the middle detector, and its variance."""
    places = torch.arange(len(sinogram)).double() - len(sinogram) // 2
    shares = sinogram / sinogram.sum(0)
    centres = places @ shares
    return centres, places.square() @ shares - centres.square()


def _fit(values: Tensor, degrees: Tensor) -> tuple[float, float, float]:
    """By c + a cos θ + b sin θ: c, its standard error, and the scatter about the fit."""
    theta = degrees.double().deg2rad()
    design = torch.stack([torch.ones_like(theta), theta.cos(), theta.sin()], 1)
    inverse = design.pinverse()
    scatter = float((values - design @ (inverse @ values)).norm()) / (len(values) - 3) ** 0.5
    return float(inverse[0] @ values), scatter * float(inverse[0].norm()), scatter
