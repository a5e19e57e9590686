"""The operator near one estimate, and the linear algebra that both methods do with it."""

from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor

from ganprior.posterior.inference import Inference
from ganprior.posterior.model import Covariance
from ganprior.precision import TINY
from ganprior.runtime.rows import flat, pull_back
from ganprior.search.conjugate_gradient import roughly_solve

# A nonlinear T is only ever tried strictly inside [0, 1], where roots and logarithms are safe.
MARGIN = 4e-3
DIFFERENCE = 3e-3


class Linearisation:
    """T(x + v) ≈ T(x) + Jv, on flat rows."""

    def __init__(self, inference: Inference, x: Tensor) -> None:
        self.inference = inference
        inside = x if inference.linear else x.clamp(MARGIN, 1 - MARGIN)
        with torch.enable_grad():
            self.point = inside.detach().requires_grad_()
            self.measured = inference.measure(self.point)

    def times(self, v: Tensor) -> Tensor:
        if self.inference.linear:
            return self.inference.measure(v)
        if self._pullback is not None:
            return pull_back(*self._pullback, v)
        length = DIFFERENCE / (v.abs().amax(1, keepdim=True) + 1e-20)
        return (self.inference.measure(self.point + length * v) - self.measured) / length

    @cached_property
    def _pullback(self) -> tuple[Tensor, Tensor] | None:
        """Jᵀu and u. Its derivative in u is J, exactly, unless a user's function has none."""
        with torch.enable_grad(), suppress(RuntimeError):
            u = torch.zeros_like(self.measured, requires_grad=True)
            pulled = pull_back(self.measured, self.point, u, create_graph=True)
            pull_back(pulled, u, pulled.detach())
            return pulled, u
        return None

    def transposed(self, u: Tensor) -> Tensor:
        return pull_back(self.measured, self.point, u)

    def residual(self, x: Tensor | None = None) -> Tensor:
        """y − T(x), for an x near the point, or at it."""
        problem = self.inference.problem
        residual = problem.operator.difference(flat(problem.y), self.measured)
        return residual if x is None else residual - self.times(x - self.point)

    @cached_property
    def _response(self) -> Tensor:
        return self.times(self.inference.noise(self.point, "response"))

    @cached_property
    def live(self) -> Tensor:
        """Which entries of y are measurements. A mask, or a user's own, leaves dead ones."""
        return (self._response != 0) | (self.residual() != 0)

    @cached_property
    def gain(self) -> Tensor:
        """The variance of a measurement, for a unit variance of each pixel."""
        return self.mean(self._response.square()) + TINY**0.5

    def mean(self, values: Tensor) -> Tensor:
        """Over the live measurements, (R, 1)."""
        return values.sum(1, keepdim=True) / self.live.sum(1, keepdim=True).clamp(min=1)

    def probe(self, *key: object) -> Tensor:
        """Random signs p, for which pᵀKp estimates the trace of K."""
        return self.inference.noise(self.measured, "probe", *key).sign() * self.live

    def solve(self, covariance: Covariance, variance: Tensor, b: Tensor, steps: int) -> Tensor:
        """(JCJᵀ + diag(variance))⁻¹b."""
        scale = variance.rsqrt()

        def times(u: Tensor) -> Tensor:
            return u.addcmul(scale, self.times(covariance(self.transposed(scale * u))))

        return scale * roughly_solve(times, scale * b, steps)


def power(rows: Tensor) -> Tensor:
    """The mean square of each row, (R, 1)."""
    return rows.square().mean(1, keepdim=True)
