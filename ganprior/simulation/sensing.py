"""Problems that measure through a random matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from torch import Tensor

from ganprior.errors import InputError, require_positive
from ganprior.operators import Magnitude, Matrix, Modulo, Operator, Sigmoid, Sinusoid
from ganprior.simulation.simulation import Simulation

LARGEST_MATRIX = 2**30

_gaussian_matrix = lru_cache(maxsize=2)(Matrix.gaussian)


@dataclass(frozen=True)
class Sensing(Simulation):
    """y = Ax, with one A ~ N(0, 1/m) for all images. The noise is 0.1/√m unless given."""

    m: int = 100
    noise: float | None = None  # type: ignore[assignment]

    def matrix(self, x: Tensor, seed: int) -> Matrix:
        if self.m * x[0].numel() > LARGEST_MATRIX:
            raise InputError(f"m={self.m} needs a matrix of over {LARGEST_MATRIX:,} entries")
        return _gaussian_matrix(self.m, x[0].numel(), seed)

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return self.matrix(x, seed)

    def deviation(self) -> float:
        return 0.1 / self.m**0.5 if self.noise is None else self.noise


@dataclass(frozen=True)
class SinusoidSensing(Sensing):
    noise: float = 0.01

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return Sinusoid(self.matrix(x, seed))


@dataclass(frozen=True)
class SigmoidSensing(Sensing):
    noise: float = 0.01

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return Sigmoid(self.matrix(x, seed))


@dataclass(frozen=True)
class PhaseRetrieval(Sensing):
    noise: float = 0.01
    complex: bool = False

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        if not self.complex:
            return Magnitude(self.matrix(x, seed))
        parts = (self.matrix(x, each).matrix / 2**0.5 for each in (seed, ~seed))
        return Magnitude(*map(Matrix, parts))


@dataclass(frozen=True)
class ModuloSensing(Sensing):
    """R is `period` times the deviation of each image's Ax, which is ‖x‖/√m."""

    noise: float = 0.01
    period: float = 2.0

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        require_positive(period=self.period)
        deviation = x.flatten(1).norm(dim=1).clamp(min=1e-3) / self.m**0.5
        return Modulo(self.matrix(x, seed), self.period * deviation)

    def measure(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        y, operator = super().measure(x, ids, seed)
        assert isinstance(operator, Modulo)
        return y.remainder(operator.period), operator
