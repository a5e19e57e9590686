"""The best linear estimate, given the mean and covariance of the training images."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ganprior.problem import Problem
from ganprior.runtime.rows import flat
from ganprior.search.conjugate_gradient import ConjugateGradient
from ganprior.search.minimise import Minimum, Schedule, minimise_in_parts
from ganprior.solution import Solution
from ganprior.solvers.brightness import with_level_brightness
from ganprior.solvers.solver import conclude

# K is formed in float32, so below this share of its diagonal λ cannot keep it positive definite.
JITTER = 1e-6


@dataclass(frozen=True)
class GaussianPosterior:
    """x = μ + ΣTᵀw, where (TΣTᵀ + λI)w = y − Tμ and λ is the noise variance; clipped to [0, 1].

    Args:
        largest_dense: Up to this many measurements, a T that all images share is factorised once.
            Other problems are solved by conjugate gradients.
    """

    largest_dense: int = 6000

    def __call__(self, problem: Problem) -> Solution:
        return with_level_brightness(problem, self._solve)

    def _solve(self, problem: Problem) -> Solution:
        dense = problem.operator.images is None and flat(problem.y).shape[1] <= self.largest_dense
        minimum = _factorised(problem) if dense else _iterated(problem)
        model = problem.prior.gaussian
        x = model.mean + model.covariance_times(problem.adjoint(minimum.point))
        return conclude(problem, x, None, minimum)


def _surprise(problem: Problem) -> Tensor:
    """y − Tμ."""
    mean = problem.prior.gaussian.mean
    return problem.residual(mean.expand(len(problem), *mean.shape))


def _signal_covariance_times(problem: Problem, w: Tensor) -> Tensor:
    return problem.forward(problem.prior.gaussian.covariance_times(problem.adjoint(w)))


def _covariance_times(problem: Problem, w: Tensor) -> Tensor:
    return _signal_covariance_times(problem, w) + problem.lam[:, None] * w


def _factorised(problem: Problem) -> Minimum:
    surprise = _surprise(problem)
    identity = torch.eye(surprise.shape[1], device=surprise.device)
    signal = torch.cat([_signal_covariance_times(problem, rows) for rows in identity.split(256)])
    weights = torch.empty_like(surprise)
    for lam in problem.lam.unique():
        covariance = signal.double()
        covariance.diagonal().add_(lam.maximum(JITTER * signal.diagonal().mean()))
        factor, failed = torch.linalg.cholesky_ex(covariance)
        rows = problem.lam == lam
        solved = torch.cholesky_solve(surprise[rows].double().T, factor).T.float()
        weights[rows] = torch.where(failed == 0, solved, torch.nan)
    value = -torch.linalg.vecdot(weights, surprise) / 2
    return Minimum(weights, value, torch.zeros_like(value, dtype=torch.long), value.isfinite())


def _iterated(problem: Problem) -> Minimum:
    schedule = Schedule(ConjugateGradient(_covariance_times, _surprise), 3000, tolerance=1e-5)
    return minimise_in_parts(problem, lambda part: torch.zeros_like(flat(part.y)), schedule, 4)
