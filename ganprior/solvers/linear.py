"""Estimates that are linear in y, and a network that is trained to improve on the best of them."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from ganprior.errors import NotApplicable
from ganprior.objectives.latent import Objective
from ganprior.objectives.sparsity import differences, differences_adjoint
from ganprior.operators import Mask
from ganprior.optim.conjugate_gradient import ConjugateGradient
from ganprior.optim.minimise import Minimum, minimise
from ganprior.priors import Gaussian, Prior, Stationary
from ganprior.priors.unet import UNet
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import by_row, flat, numbers_of
from ganprior.solution import Solution
from ganprior.solvers.latent import LatentSearch
from ganprior.solvers.levelling import level_brightness
from ganprior.solvers.solver import LINEAR, Solver, conclude
from ganprior.tuning import Schedule

# Float32 has seven digits. Below this share of K's diagonal, a pivot keeps about three.
SMALLEST_PIVOT = 1e-4
# T and ΣTᵀ then take 2 GB in float64.
MOST_ENTRIES = 2**27
# Rows of K at a time, which bounds the images held at once.
BLOCK = 256
# Conjugate gradients stop long before this, unless the problem is nearly singular.
MOST_STEPS = 3000


@dataclass(frozen=True, kw_only=True)
class GaussianPosterior(Solver):
    """x = μ + ΣTᵀw, where Kw = y − Tμ and K = TΣTᵀ + λI; clipped to [0, 1].

    This is the posterior mean under the prior's Gaussian model N(μ, Σ), for noise of variance λ.

    Args:
        largest_dense: Up to this many measurements, a T that all images share is factorised once.
            Other problems are solved by conjugate gradients.
    """

    lam: float | Tensor | None = 0.01**2
    needs: tuple[str, ...] = (*LINEAR, "gaussian")
    largest_dense: int = 6000

    def run(self, problem: Problem, prior: Prior) -> Solution:
        gaussian = prior.gaussian_for(problem.shape, problem.device)
        count = flat(problem.y).shape[1]
        if self._is_dense(problem):
            x, exact = _in_float32(problem, gaussian)
            if exact.all() or count * math.prod(problem.shape) <= MOST_ENTRIES:
                if len(rows := numbers_of(~exact)):
                    x[rows] = _in_float64(problem.take(rows), gaussian)
                return conclude(problem, x, "cholesky")
        levelled = level_brightness(problem)
        optimiser = ConjugateGradient(
            partial(_covariance_times, gaussian), partial(_innovation, gaussian)
        )
        if isinstance(prior.gaussian, Stationary):
            optimiser = replace(optimiser, precondition=partial(_rough_inverse, prior))
        minimum = _iterate(levelled, optimiser, tolerance=1e-5)
        x = gaussian.mean + gaussian.covariance_times(levelled.adjoint(minimum.point))
        return conclude(problem, x, optimiser.name, minimum)

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        """Large batches share a factorisation."""
        return math.prod(problem.shape) * (1 / 4 if self._is_dense(problem) else 6)

    def _is_dense(self, problem: Problem) -> bool:
        return problem.operator.images is None and flat(problem.y).shape[1] <= self.largest_dense


def _innovation(gaussian: Gaussian, problem: Problem) -> Tensor:
    """y − Tμ."""
    return problem.residual(gaussian.mean.expand(len(problem), *problem.shape))


def _covariance_times(gaussian: Gaussian, problem: Problem, w: Tensor) -> Tensor:
    """Kw."""
    signal = problem.forward(gaussian.covariance_times(problem.adjoint(w)))
    return signal + problem.lam[:, None] / problem.weights * w


def _rough_inverse(prior: Prior, problem: Problem, r: Tensor) -> Tensor:
    """K⁻¹r, roughly, for a stationary Σ. Unaided, its range of variances takes thousands of steps.

    If y is an image, it has about the spectrum of x, so this is (Σ + λI)⁻¹r at y's size. Otherwise
    it is T(Σ + λI)⁻¹Tᵀr. The last term keeps the map definite where nothing is measured.
    """
    y, is_image = problem.y, problem.gives_images
    images = r.view_as(y) * problem.operator.observed(y) if is_image else problem.adjoint(r)
    gaussian = prior.gaussian_for(images.shape[1:], problem.device)
    variances = gaussian.colour_variances + by_row(problem.lam, images)
    images = gaussian.filtered(images, 1 / variances)
    rough = flat(images * problem.operator.observed(y)) if is_image else problem.forward(images)
    return rough + r / variances.flatten(1).amax(1, keepdim=True)


def _units(problem: Problem) -> tuple[Tensor, ...]:
    return torch.eye(flat(problem.y).shape[1], device=problem.device).split(BLOCK)


def _in_float32(problem: Problem, gaussian: Gaussian) -> tuple[Tensor, Tensor]:
    """x, and for each row whether float32 was enough to form K."""
    cross = (gaussian.covariance_times(problem.adjoint(units)) for units in _units(problem))
    signal = torch.cat(list(map(problem.forward, cross)))
    w, exact = solve_with_ridge(signal, _innovation(gaussian, problem), problem.lam)
    return gaussian.mean + gaussian.covariance_times(problem.adjoint(w.float())), exact


def as_matrices(problem: Problem, gaussian: Gaussian) -> tuple[Tensor, Tensor]:
    """T and TΣ in float64, (N, n). A user's operator may take only float32, so it is read out."""
    matrix = torch.cat([problem.adjoint(units) for units in _units(problem)]).double()
    cross = torch.cat([gaussian.covariance_times(rows) for rows in matrix.split(BLOCK)])
    return matrix.flatten(1), cross.flatten(1)


def _in_float64(problem: Problem, gaussian: Gaussian) -> Tensor:
    (matrix, cross), mean = as_matrices(problem, gaussian), gaussian.mean.flatten().double()
    w, _ = solve_with_ridge(matrix @ cross.T, flat(problem.y) - matrix @ mean, problem.lam)
    return (mean + w @ cross).float().view(-1, *problem.shape)


def solve_with_ridge(signal: Tensor, targets: Tensor, lambdas: Tensor) -> tuple[Tensor, Tensor]:
    """(signal + λI)⁻¹ times each target, and whether the pivots were large enough for float32."""
    w, exact = targets.double().clone(), torch.zeros_like(lambdas, dtype=torch.bool)
    for lam in lambdas.unique():
        covariance, rows = signal.to(torch.float64, copy=True), lambdas == lam
        # Where λ is 0, the rounding of float64 itself must not make K singular.
        covariance.diagonal().add_(lam.maximum(1e-13 * signal.diagonal().mean()))
        factor, failed = torch.linalg.cholesky_ex(covariance)
        w[rows] = torch.cholesky_solve(w[rows].T, factor).T.where(failed == 0, torch.nan)
        pivot = factor.diagonal().square().min()
        exact[rows] = (failed == 0) & (pivot > SMALLEST_PIVOT * signal.diagonal().max())
    return w, exact


def _iterate(problem: Problem, optimiser: ConjugateGradient, tolerance: float) -> Minimum:
    start = torch.zeros_like(flat(problem.y))[:, None]
    return minimise(
        Objective(problem), optimiser, start, Schedule(steps=MOST_STEPS, tolerance=tolerance)
    )


@dataclass(frozen=True, kw_only=True)
class ZeroFilled(Solver):
    """x = Tᵀy: the inverse transform, with zero for each frequency that was not measured."""

    needs: tuple[str, ...] = ("fourier",)

    def run(self, problem: Problem, prior: Prior) -> Solution:
        return conclude(problem, problem.adjoint(flat(problem.y)), "adjoint")


@dataclass(frozen=True, kw_only=True)
class Harmonic(Solver):
    """Δx = 0 in the hole of a mask: each missing pixel is the mean of its neighbours."""

    needs: tuple[str, ...] = ("mask", "single")

    def run(self, problem: Problem, prior: Prior) -> Solution:
        minimum = _fill(problem)
        x = problem.y + minimum.point.view_as(problem.y)
        return conclude(problem, x, ConjugateGradient.name, minimum)


@dataclass(frozen=True, kw_only=True)
class BlendedSearch(LatentSearch):
    """Under a mask, Δx = ΔG(z) in the hole, and x meets the known pixels (Pérez et al. 2003)."""

    def run(self, problem: Problem, prior: Prior) -> Solution:
        solution = super().run(problem, prior)
        if not isinstance(problem.operator, Mask) or solution.z is None:
            return solution
        mismatch = problem.y - problem.operator(prior(solution.z))
        correction = _fill(replace(problem, y=mismatch)).point.view_as(problem.y)
        return replace(solution, x=(solution.x + correction).clamp(0, 1))


def _fill(problem: Problem) -> Minimum:
    """The harmonic values in the hole, flat, and zero elsewhere."""

    def laplacian(part: Problem, values: Tensor) -> Tensor:
        whole = differences_adjoint(differences(values.view_as(part.y)))
        return (whole * ~part.operator.observed(part.y)).flatten(1)

    return _iterate(problem, ConjugateGradient(laplacian, lambda p: -laplacian(p, p.y)), 1e-7)


class EndToEndNetwork(nn.Module):
    """The denoiser's U-Net, from `GaussianPosterior`'s estimate to the image."""

    def __init__(self, image_shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.image_shape, (channels, *size) = image_shape, image_shape
        self.network = UNet(channels, channels, (width, 2 * width, 3 * width), size=size)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + self.network(4 * inputs - 2, inputs.new_zeros(len(inputs))).float() / 4


@dataclass(frozen=True, kw_only=True)
class EndToEnd(Solver):
    """x = U(the Gaussian estimate), for a network U that was trained for one operator.

    Args:
        network: From `train_end_to_end`. Nothing checks that it was trained for this operator.
    """

    needs: tuple[str, ...] = GaussianPosterior.needs
    network: EndToEndNetwork | None = None

    def run(self, problem: Problem, prior: Prior) -> Solution:
        if (network := self.network) is None:
            raise NotApplicable("this solver needs network=, from train_end_to_end")
        if network.image_shape != problem.shape:
            raise NotApplicable(f"the network is for images of shape {network.image_shape}")
        inputs, network = GaussianPosterior()(problem, prior).x, network.to(problem.device)
        (x,) = in_passes(lambda rows: (network(inputs[rows]),), inputs, problem.shape)
        return conclude(problem, x, "network")

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        return GaussianPosterior().values_per_image(problem, prior)
