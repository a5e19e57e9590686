"""Parallel-beam tomography, in the geometry of scikit-image's `radon`."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from ganprior.errors import InputError
from ganprior.operators.implicit import Products
from ganprior.operators.operator import Operator
from ganprior.runtime.rows import as_tensor

# Pixels times views. R and Rᵀ then take about 5 GB.
LARGEST_SCAN = 2**27


@dataclass(frozen=True, eq=False)
class Radon(Operator):
    """y(t, θ) = Σₛ x(t cos θ + s sin θ, s cos θ − t sin θ), with x interpolated bilinearly.

    y is (B, C, detectors, views). Detectors are a pixel apart, and the axis is at pixel
    (H // 2, W // 2) and detector `detectors // 2 + offset`.

    Args:
        angles: θ in degrees, (views,).
        circle: Whether the object lies within the circle that fits a square image, so that the
            detector is as wide as the image. Otherwise it is ⌈√2 · the longer side⌉.
        size: (H, W), for `solve`, which otherwise takes the images to be square.
        offset: In detectors. It need not be whole.
    """

    angles: Tensor
    circle: bool = True
    size: tuple[int, int] | None = None
    offset: float = 0.0

    def __post_init__(self) -> None:
        angles = as_tensor(self.angles).double()
        if angles.ndim != 1 or not len(angles) or not angles.isfinite().all():
            raise InputError("angles must be a list of finite numbers, in degrees")
        if not math.isfinite(self.offset):
            raise InputError(f"the offset must be finite, not {self.offset}")
        object.__setattr__(self, "angles", angles)

    def __call__(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        if self.circle and height != width:
            raise InputError(f"an image of {height} × {width} pixels needs circle=False")
        if height * width * len(self.angles) > LARGEST_SCAN:
            raise InputError(f"pixels times views may be at most {LARGEST_SCAN:,}")
        detectors = width if self.circle else math.ceil(math.sqrt(2) * max(height, width))
        geometry = height, width, detectors, self.offset
        project = _projector(tuple(self.angles.tolist()), geometry, x.device)
        return project(x.reshape(-1, height * width)).view(*x.shape[:2], -1, detectors).mT

    def image_shapes(self, measured: tuple[int, ...]) -> list[tuple[int, ...]]:
        if not measured:
            return []
        side = measured[1] if self.circle else int(measured[1] / math.sqrt(2))
        return [(measured[0], *(self.size or (side, side)))]


def rotated(degrees: float, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Each pixel's place t across the rays and s along them, (H, W)."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    down, across = torch.arange(height)[:, None] - height // 2, torch.arange(width) - width // 2
    return cos * across - sin * down, sin * across + cos * down


@lru_cache(maxsize=1)
def _projector(
    angles: tuple[float, ...], geometry: tuple[int, int, int, float], device: torch.device
) -> Products:
    """As a sparse matrix, since solvers apply it hundreds of times."""
    from scipy.sparse import vstack  # Here, since it is slow to import.

    matrix = vstack([_view(angle, *geometry) for angle in angles], "csr")
    return Products.of_sparse(matrix, device)


def _view(degrees: float, height: int, width: int, detectors: int, offset: float) -> object:
    """One angle's rows of R. A pixel reaches only the 3 × 3 nearest samples of the rays."""
    from scipy.sparse import csr_array

    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    t, s = (each.flatten() + detectors // 2 for each in rotated(degrees, height, width))
    t = t + offset
    near = torch.tensor([-1, 0, 1])
    rays, steps = t.round() + near[:, None, None], s.round() + near[:, None]
    across, down = cos * (rays - t) + sin * (steps - s), cos * (steps - s) - sin * (rays - t)
    inside = (rays >= 0) & (rays < detectors) & (steps >= 0) & (steps < detectors)
    weights = ((1 - across.abs()).relu() * (1 - down.abs()).relu() * inside).sum(1)
    ray, pixel = weights.nonzero().T
    places = rays[ray, 0, pixel].int().numpy(), pixel.int().numpy()
    return csr_array((weights[ray, pixel].numpy(), places), (detectors, height * width))
