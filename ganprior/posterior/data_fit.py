"""The linear steps of plug-and-play, by conjugate gradients, for any operator.

Blurring and shrinking are alike at every place, so the FFT nearly inverts them. Whether an operator
is of that kind is found by trying it, so a user's own convolution gains as much as ours.
"""

from functools import cached_property

import torch
from torch import Tensor
from torch.fft import ifftshift, irfft2, rfft2

from ganprior.optim.conjugate_gradient import roughly_solve
from ganprior.posterior.model import Covariance, Linearisation, Posterior
from ganprior.runtime.rows import mean_square

# Of conjugate gradients, where the FFT helps and where it does not. More earn under 0.05 dB.
PRECONDITIONED_STEPS, PLAIN_STEPS = 3, 8
# The Gaussian estimate gets this many times more, since it starts from nothing.
FROM_NOTHING = 2
# The largest share of JJᵀ's response to noise that a convolution may miss, as it does at borders.
NOT_CONVOLUTION = 0.3
# For the Gaussian estimate, no frequency deviates by more than the first, and the noise is at least
# the second, against the operator's gain. That bounds the condition number, so a few steps will do.
BROADEST, FAINTEST = 0.5, 0.03
# Against the operator's gain. Below it, float32's rounding would pass for a measurement.
LOWEST_RIDGE = 1e-4


class DataFit:
    """Moves images towards y = T(x) + noise. The noise's deviation s is always (R, 1)."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.jacobian = posterior, Linearisation(posterior, posterior.start)
        self.broadest = torch.full_like(posterior.start[:, :1], BROADEST)

    def gaussian_estimate(self, residual: Tensor, noise: Tensor) -> Tensor:
        """ΣJᵀ(JΣJᵀ + s²I)⁻¹r: what the Gaussian model adds to its mean, for a residual r."""
        variance = noise.square() + FAINTEST**2 * self.jacobian.gain
        gains = self._gains(self._covariance) if self._is_convolution else None
        weights = self._solve(self._covariance, gains, variance, residual, FROM_NOTHING)
        return self._covariance(self.jacobian.transposed(weights))

    def expected_error(self, noise: Tensor) -> Tensor:
        """The root mean square error of that estimate, on a draw from the model itself."""
        posterior, jacobian = self.posterior, self.jacobian
        draw = posterior.draw(posterior.noise(posterior.start, "draw"), self.broadest)
        measured = jacobian.times(draw) + noise * jacobian.probe("draw")
        return mean_square(self.gaussian_estimate(measured, noise) - draw).sqrt()

    def nearest(self, centre: Tensor, ridge: Tensor, around: Tensor) -> Tensor:
        """argmin ‖y − Tv‖² + ρ‖v − centre‖², with a nonlinear T linearised `around` an image."""
        if not self.posterior.linear:
            self.jacobian = Linearisation(self.posterior, around)
        jacobian, gains = self.jacobian, self._plain_gains if self._is_convolution else None
        ridge = ridge + LOWEST_RIDGE * jacobian.gain
        weights = self._solve(torch.detach, gains, ridge, jacobian.residual(centre))
        return centre + jacobian.transposed(weights)

    def _solve(
        self, covariance: Covariance, gains: Tensor | None, ridge: Tensor, b: Tensor, more: int = 1
    ) -> Tensor:
        """(JCJᵀ + ρI)⁻¹b, given the `gains` of JCJᵀ if it is nearly a convolution."""

        def times(u: Tensor) -> Tensor:
            return self._gram(covariance, u).addcmul(ridge, u)

        if gains is None:
            return roughly_solve(times, b, more * PLAIN_STEPS)
        inverse, steps = 1 / (gains + ridge[..., None, None]), more * PRECONDITIONED_STEPS
        return roughly_solve(times, b, steps, lambda u: self._filter(u, inverse))

    @cached_property
    def _is_convolution(self) -> bool:
        y = self.posterior.problem.y
        if (
            y.ndim != 4
            or y.is_complex()
            or not (self.posterior.linear and self.jacobian.is_whole.all())
        ):
            return False
        probe = self.jacobian.probe("convolution")
        exact = self._gram(torch.detach, probe)
        missed = mean_square(exact - self._filter(probe, self._plain_gains)) / mean_square(exact)
        return bool((missed < NOT_CONVOLUTION).all())

    @cached_property
    def _plain_gains(self) -> Tensor:
        return self._gains(torch.detach)

    def _gains(self, covariance: Covariance) -> Tensor:
        """Of JCJᵀ at each frequency of y, from its response to an impulse in the middle."""
        impulse = torch.zeros_like(self.posterior.problem.y)
        impulse[..., impulse.shape[2] // 2, impulse.shape[3] // 2] = 1
        response = self._gram(covariance, impulse.flatten(1)).view_as(impulse)
        return rfft2(ifftshift(response, (2, 3))).abs()

    def _gram(self, covariance: Covariance, u: Tensor) -> Tensor:
        return self.jacobian.times(covariance(self.jacobian.transposed(u)))

    def _covariance(self, v: Tensor) -> Tensor:
        return self.posterior.covariance_times(v, self.broadest)

    def _filter(self, u: Tensor, gains: Tensor) -> Tensor:
        shape = self.posterior.problem.y.shape
        return irfft2(gains * rfft2(u.view(shape)), shape[2:]).flatten(1)
