"""Moving a denoised image towards the measurements."""

from torch import Tensor

from ganprior.operators import Quantiser
from ganprior.posterior.bins import as_gaussian
from ganprior.posterior.inference import Inference
from ganprior.posterior.linearisation import Linearisation

SOLVE_STEPS = 4
LOWEST_NOISE = 1e-4
OUTLYING = 3


class DataStep:
    """`x` is the Gaussian update, by the measurements, of an image that was denoised at σ.

    Args:
        noise: The measurements' deviation, (R, 1).
        slack: They are trusted no further than this share of σ.
    """

    def __init__(
        self, inference: Inference, x: Tensor, sigma: Tensor, noise: Tensor, slack: float
    ) -> None:
        self.near = near = Linearisation(inference, x)
        self.covariance = inference.model.covariance(x, sigma)
        self.assumed = noise.square() + near.gain * (slack * sigma).square()
        if isinstance(inference.problem.operator, Quantiser):
            residual, self.variance = as_gaussian(near, self.covariance, self.assumed)
        else:
            residual, self.variance = near.residual(), self.assumed
        self.weights = near.solve(self.covariance, self.variance, residual, SOLVE_STEPS)
        self.x = x + self.covariance(near.transposed(self.weights))

    def likelier_noise(self, *key: object) -> Tensor:
        """MacKay's update: at the likeliest variance, ‖K⁻¹r‖² = trace K⁻¹."""
        probe = self.near.probe(*key)
        trace = probe * self.near.solve(self.covariance, self.variance, probe, SOLVE_STEPS)
        # A few large residuals are detail that the model has yet to accept, not noise.
        squares = self.weights.square()
        squares = squares.minimum(OUTLYING**2 * self.near.mean(squares))
        change = self.near.mean(squares) / self.near.mean(trace)
        return (self.assumed * change).sqrt().maximum(LOWEST_NOISE * self.near.gain.sqrt())
