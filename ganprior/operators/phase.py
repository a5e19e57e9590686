"""The smooth phase φ of an MRI scan, y = T(x·exp(iφ)), found from y alone.

x is real, so its spectrum is symmetric. Near frequency 0 both halves are measured, and how they
differ shows φ, as in partial Fourier imaging (Noll, Nishimura and Macovski 1991). Here φ is a
polynomial, which is fitted together with an x ≥ 0.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import legendre_polynomial_p

from ganprior.operators.operator import Operator
from ganprior.runtime.rows import by_row, energy, flat, numbers_of, where_rows

# The polynomials that are tried, by their degree along each axis.
DEGREES = 0, 2, 4, 7, 10
# Of accelerated gradient descent for each degree. The first few settle x alone.
STEPS, FIRST_STEPS = 60, 6
# Each coefficient must earn this share of the residual's energy, over the number of measurements.
SIGNIFICANT = 30
# In radians. A smaller phase changes x by less than 50 dB, and a larger one is plain to see.
FAINTEST, PLAIN = 0.003, 0.2
# While a fit leaves this share of y's energy, every higher degree is tried.
POOR_FIT = 0.01
# Of the differences between neighbours, over the image's own energy. White noise has 4.
MOST_ROUGHNESS = 2


def smooth_phase(fourier: Operator, y: Tensor, coverage: Tensor) -> Tensor:
    """φ, (B, H, W): of the lowest degree that fits y, or zero.

    Args:
        coverage: The coils' summed squares, (1, H, W) or (B, H, W).
    """
    scan = Acquisition(fourier, y, coverage.expand(len(y), -1, -1))
    best = torch.zeros_like(scan.coverage)
    if len(rows := numbers_of(scan.may_have_phase() & scan.is_smooth())) == 0:
        return best
    least, used = torch.zeros_like(best[:, 0, 0]), torch.zeros_like(best[:, 0, 0])
    least[rows] = scan.take(rows).fit(None)[1]
    for degree in (each for each in DEGREES if 3 * each < min(best.shape[1:])):
        part = scan.take(rows)
        phase, error = part.fit(degree)
        better = part.is_significant(least[rows] - error, error, (degree + 1) ** 2 - used[rows])
        best[rows] = where_rows(better, phase, best[rows])
        least[rows[better]], used[rows[better]] = error[better], (degree + 1) ** 2
        if (
            len(rows := rows[better | (degree == 0) | (error > POOR_FIT * energy(flat(part.y)))])
            == 0
        ):
            break
    return best


@dataclass(frozen=True, eq=False)
class Acquisition:
    """y, and the operator on complex images, (B, H, W)."""

    fourier: Operator
    y: Tensor
    coverage: Tensor

    def take(self, rows: Tensor) -> Acquisition:
        return Acquisition(self.fourier.take(rows), self.y[rows], self.coverage[rows])

    def descent(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """A gradient step on ‖r‖² from a complex image, and ‖r‖²."""
        residual = self.y - self.fourier(torch.stack([image.real, image.imag], 1))
        step = torch.complex(*self.fourier.adjoint(residual, (2, *image.shape[1:])).unbind(1))
        return step / by_row(self.coverage.amax((1, 2)), step), energy(flat(residual))

    def weight(self, x: Tensor) -> Tensor:
        """The most that each pixel's phase can matter."""
        return x.square() * self.coverage / by_row(self.coverage.amax((1, 2)), x)

    def is_significant(self, gain: Tensor, error: Tensor, coefficients: Tensor | int) -> Tensor:
        count = self.fourier.observed(self.y).expand(self.y.shape).flatten(1).sum(1)
        return gain > SIGNIFICANT * coefficients * error / count + FAINTEST**2 * energy(
            flat(self.y)
        )

    def is_smooth(self) -> Tensor:
        """Whether y is mostly an image. A phase could explain spikes in k-space too, as stripes."""
        image, _ = self.descent(torch.zeros_like(self.coverage) + 0j)
        steps = sum(energy(flat(image.diff(dim=axis))) for axis in (1, 2))
        return steps < MOST_ROUGHNESS * energy(flat(image))

    def may_have_phase(self) -> Tensor:
        """A quick test, by what one step of φ would earn on the real image that fits best."""
        x = torch.zeros_like(self.coverage)
        for _ in range(FIRST_STEPS):
            step, error = self.descent(x + 0j)
            x = x + step.real
        pull = x * step.imag
        change = Polynomials.of(2, x).fit(pull, self.weight(x))
        gain = (change * pull).sum((1, 2)) * self.coverage.amax((1, 2))
        is_plain = (energy(step.imag) > PLAIN**2 * energy(x)) | (x.sum((1, 2)) < 0)
        return is_plain | self.is_significant(gain, error, 3)

    def fit(self, degree: int | None) -> tuple[Tensor, Tensor]:
        """φ of this degree, or none at all, and ‖r‖², with momentum as in FISTA."""
        rough, _ = self.descent(torch.zeros_like(self.coverage) + 0j)
        family = Polynomials.of(degree or 0, rough)
        phase = last_phase = (
            torch.zeros_like(rough.real) if degree is None else _unwrapped(rough, degree)
        )
        x = last_x = (rough * (-1j * phase).exp()).real.relu()
        for number in range(STEPS):
            momentum = number / (number + 3)
            ahead, turned = x.lerp(last_x, -momentum), phase.lerp(last_phase, -momentum)
            turn = torch.polar(torch.ones_like(x), turned)
            step, error = self.descent(ahead * turn)
            step, last_x, last_phase = step * turn.conj(), x, phase
            x = (ahead + step.real).relu()
            if degree is not None and number >= FIRST_STEPS:
                phase = turned + family.fit(ahead * step.imag, self.weight(ahead))
        return phase, error


@dataclass(frozen=True, eq=False)
class Polynomials:
    """Products of Legendre's polynomials down an image and across it, each (degree + 1, side)."""

    down: Tensor
    across: Tensor

    @classmethod
    def of(cls, degree: int, images: Tensor) -> Polynomials:
        degrees = torch.arange(degree + 1.0, device=images.device)[:, None]
        places = (torch.linspace(-1, 1, side).to(degrees).double() for side in images.shape[1:])
        return cls(*(legendre_polynomial_p(each, degrees) for each in places))

    def fit(self, total: Tensor, weight: Tensor) -> Tensor:
        """The one that minimises Σ weight·(p − total / weight)²."""
        return self.solve(*self.normal_equations(total, weight))

    def normal_equations(self, total: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        down, across = ((each[:, None] * each).flatten(0, 1) for each in (self.down, self.across))
        gram = (down @ weight.double() @ across.T).view(-1, *[len(self.down)] * 4).transpose(2, 3)
        return gram.flatten(3).flatten(1, 2), (self.down @ total.double() @ self.across.T).flatten(
            1
        )

    def solve(self, gram: Tensor, moments: Tensor) -> Tensor:
        """Where the image is black, φ is free. A small ridge keeps it from straying there."""
        ridge = 1e-5 * gram.diagonal(dim1=1, dim2=2).mean(1, keepdim=True) + 1e-30
        found = torch.linalg.solve_ex(gram + torch.diag_embed(ridge.expand_as(moments)), moments)
        return (self.down.T @ found.result.unflatten(1, (len(self.down), -1)) @ self.across).float()


def _unwrapped(image: Tensor, degree: int) -> Tensor:
    """The polynomial whose slopes are those of the image's phase, which needs no unwrapping."""
    family = Polynomials.of(degree, image)
    squares = image.square()  # Ringing makes a real image negative in places.

    def slopes(along: Polynomials, axis: int) -> tuple[Tensor, Tensor]:
        pairs = squares.unfold(axis, 2, 1)
        change = pairs[..., 1] * pairs[..., 0].conj()
        return along.normal_equations(change.abs() * change.angle() / 2, change.abs())

    down = slopes(Polynomials(family.down.diff(), family.across), 1)
    across = slopes(Polynomials(family.down, family.across.diff()), 2)
    phase = family.solve(down[0] + across[0], down[1] + across[1])
    return phase + (image.abs() * image * (-1j * phase).exp()).sum((1, 2), keepdim=True).angle()
