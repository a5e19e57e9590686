"""Problems whose measurements are no image: random projections, sinograms and k-space."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ganprior.errors import InputError, require_positive, unknown_name
from ganprior.operators import (
    Blocks,
    Fourier,
    FourierMagnitude,
    Magnitude,
    Matrix,
    Modulo,
    Operator,
    Radon,
    Sigmoid,
    Sinusoid,
)
from ganprior.operators.fourier import coil_ring, line_mask, radial_mask
from ganprior.runtime.rows import by_row, flat, mean_square
from ganprior.runtime.seeds import stream
from ganprior.simulation.simulation import Simulation, each_image

# In entries. It is 4 GiB of float32, which an ordinary computer can still hold.
LARGEST_MATRIX = 2**30

# Every batch asks for the same matrix. Complex phase retrieval needs two at once.
_gaussian_matrix = lru_cache(maxsize=2)(Matrix.gaussian)


@dataclass(frozen=True)
class RandomProjections(Simulation):
    """y = f(Ax) + σε, (B, m). One A, (m, C·H·W) with entries ~ N(0, 1/m), serves all images."""

    m: int = 100

    def matrix(self, x: Tensor, seed: int) -> Matrix:
        if self.m * x[0].numel() > LARGEST_MATRIX:
            raise InputError(f"m={self.m} needs a matrix of over {LARGEST_MATRIX:,} entries")
        return _gaussian_matrix(self.m, x[0].numel(), seed)


@dataclass(frozen=True)
class Sensing(RandomProjections):
    """y = Ax + σε: compressed sensing. By default σ = 0.1/√m, so that ‖σε‖ is about 0.1."""

    noise: float | None = None  # type: ignore[assignment]

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return self.matrix(x, seed)

    def deviation(self, clean: Tensor) -> float:
        return 0.1 / self.m**0.5 if self.noise is None else self.noise


@dataclass(frozen=True)
class BlockSensing(Simulation):
    """yᵢ = Axᵢ + σε for each block xᵢ. One Gaussian A with orthonormal rows serves all of them.

    Attributes:
        share: Measurements for each pixel of a block.
        side: Of a block.
    """

    share: float = 0.1
    side: int = 33

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        require_positive(side=self.side)
        if self.share * self.side**4 > LARGEST_MATRIX and self.share <= 1:
            raise InputError(f"side={self.side} needs a matrix of over {LARGEST_MATRIX:,} entries")
        return Blocks.gaussian(self.share, self.side, seed, tuple(x.shape[1:]))


class SinusoidSensing(RandomProjections):
    """y = Ax + sin(Ax) + σε."""

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return Sinusoid(self.matrix(x, seed))


class SigmoidSensing(RandomProjections):
    """y = sigmoid(Ax) + σε."""

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return Sigmoid(self.matrix(x, seed))


@dataclass(frozen=True)
class PhaseRetrieval(RandomProjections):
    """y = |Ax| + σε. If `complex`, A's real and imaginary parts each have half the variance."""

    complex: bool = False
    is_folded = True

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        if not self.complex:
            return Magnitude(self.matrix(x, seed))
        parts = (self.matrix(x, each).matrix / 2**0.5 for each in (seed, ~seed))
        return Magnitude(*map(Matrix, parts))


@dataclass(frozen=True)
class FourierPhaseRetrieval(Simulation):
    """y = |Fx| + σε, with x padded to `oversampling` times its sides.

    σ is `noise` times the root mean square of each image's magnitudes.
    """

    oversampling: int = 2
    is_folded = True

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return FourierMagnitude(self.oversampling)

    def deviation(self, clean: Tensor) -> Tensor:
        return self.noise * by_row(mean_square(flat(clean)).sqrt(), clean)


@dataclass(frozen=True)
class ModuloSensing(RandomProjections):
    """y = (Ax + σε) mod R. R is `period` times the deviation of each image's Ax, ‖x‖/√m."""

    period: float = 2.0
    is_folded = True

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        require_positive(period=self.period)
        deviation = x.flatten(1).norm(dim=1).clamp(min=1e-3) / self.m**0.5  # Even if x is blank.
        return Modulo(self.matrix(x, seed), self.period * deviation)

    def measure(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        y, operator = super().measure(x, ids, seed)
        assert isinstance(operator, Modulo)
        return y.remainder(operator.period), operator


@dataclass(frozen=True)
class Mri(Simulation):
    """y = M(Fx + σε), complex, where F is the Fourier transform.

    Attributes:
        mask: The pattern of the frequencies that M keeps: lines or radial.
        share: The share of them that it keeps.
        coils: With more than one, each sees x through its own sensitivity.
        phase: x gets a smooth phase of its own, of up to so many radians. Solvers are not told.
    """

    mask: str = "lines"
    share: float = 0.25
    coils: int = 1
    phase: float = 0.0

    def measure(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        if not self.phase:
            return super().measure(x, ids, seed)
        if x.shape[1] != 1:
            raise InputError("only grey images can be given a phase")
        knots = each_image("phase", ids, seed, lambda g: torch.rand(1, 3, 3, generator=g))
        phase = self.phase * interpolate(
            2 * knots - 1, x.shape[2:], mode="bicubic", align_corners=True
        )
        turned = x * torch.cat([phase.cos(), phase.sin()], 1).to(x.device)
        return super().measure(turned, ids, seed)

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        height, width = x.shape[2:]
        if not 0 < self.share <= 1:
            raise InputError(f"share must be above 0 and at most 1, not {self.share}")
        require_positive(coils=self.coils)
        coils = coil_ring(height, width, self.coils) if self.coils > 1 else None
        if self.mask == "lines":
            return Fourier(line_mask(height, width, self.share, stream("lines", seed)), coils)
        if self.mask == "radial":
            return Fourier(radial_mask(height, width, self.share), coils)
        raise unknown_name("mask", self.mask, ["lines", "radial"])


@dataclass(frozen=True)
class Ct(Simulation):
    """y = Rx + σε, where R sums the whole image along parallel rays, from evenly spread `views`."""

    views: int = 30

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        require_positive(views=self.views)
        angles = torch.arange(self.views) * 180 / self.views
        return Radon(angles, circle=False, size=(x.shape[2], x.shape[3]))
