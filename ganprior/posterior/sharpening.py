"""From the posterior mean towards a realistic image that still agrees with y.

No image is both the nearest to the truth and as sharp as real ones (Blau and Michaeli 2018). The
best compromises lie on the line from the mean to its transported image (Freirich et al. 2021).
"""

from dataclasses import replace

import torch
from torch import Tensor

from ganprior.operators import Quantiser
from ganprior.posterior.model import Covariance, Linearisation, Posterior, images_from
from ganprior.priors import Prior
from ganprior.priors.sharpener import HINT_RANGE, TYPICAL_ERROR
from ganprior.problem import Problem
from ganprior.runtime.rows import TINY, where_rows
from ganprior.solution import Solution, Status

# T(x) may move by the first of these times the noise, and at worst by the second. A residual as
# large as the noise then grows by a factor of √(1 + 0.6²) < 1.2.
LEEWAY, MOST_LEEWAY = 0.5, 0.6
# Clipping undoes a little of each correction, so there are several.
CORRECTIONS = 4
# In a correction, as shares of a free pixel's variance: a clipped pixel's, and a measurement's.
CLIPPED_SHARE, RIDGE = 0.01, 1e-4


def sharpen(problem: Problem, prior: Prior, solution: Solution, sharpness: float) -> Solution:
    """x ← x + sharpness·(S(x) − x). An image that misfits the prior is left as it is."""
    mean = Mean(problem, prior, solution)
    sharp = images_from("the sharpener", prior.part("sharpener"), mean.hints(), like=solution.x)
    sharp = mean.agreeing(sharp.clamp(0, 1))
    sound = [status not in (Status.MISFIT, Status.DIVERGED) for status in solution.status]
    changed = sharp.isfinite().flatten(1).all(1) & torch.tensor(sound, device=sharp.device)
    x = where_rows(changed, solution.x.lerp(sharp, sharpness), solution.x)
    return replace(solution, x=x, residual=mean.problem.residual(x).norm(dim=1))


class Mean:
    """A posterior mean, with the operator near it and the noise that `auto` has found."""

    def __init__(self, problem: Problem, prior: Prior, solution: Solution) -> None:
        assert solution.noise is not None
        self.problem = problem.given(solution.alpha)
        self.x, self.noise = solution.x, solution.noise[:, None]
        self.posterior = Posterior.of(self.problem, prior, None)
        self.jacobian = Linearisation(self.posterior, self.x.flatten(1))

    def hints(self) -> Tensor:
        """What a sharpener is told, (B, HINTS, C, H, W), as images on [0, 1].

        They are x, the part of some white noise that the measurements would see, the part that
        they would miss, and the detail that the residual still suggests.
        """
        jacobian = self.jacobian
        ridge = (self.noise / TYPICAL_ERROR).square() + RIDGE * jacobian.gain
        white = self.posterior.noise(self.posterior.start, "sharpening")
        seen = jacobian.explain(Covariance(), ridge, jacobian.times(white))
        # An outlier suggests no more than strong noise does.
        residual = jacobian.residual().clamp(-3 * self.noise, 3 * self.noise)
        suggested = jacobian.explain(Covariance(), ridge, residual) / TYPICAL_ERROR
        pictures = (0.5 + each / HINT_RANGE for each in (seen, white - seen, 2 * suggested))
        return torch.stack([self.x, *(each.view_as(self.x) for each in pictures)], 1).clamp(0, 1)

    def agreeing(self, sharp: Tensor) -> Tensor:
        """The nearest image to `sharp` that the measurements can hardly tell from the mean."""
        operator, y = self.problem.operator, self.problem.y
        if not isinstance(operator, Quantiser):  # That allows anything within its bins.
            sharp = self._within_noise(sharp.flatten(1)).view_as(sharp)
        # As a difference, since the mean need not keep noisy pixels.
        change = operator.keep_known(sharp, y) - operator.keep_known(self.x, y)
        return (self.x + change).clamp(0, 1)

    def _within_noise(self, sharp: Tensor) -> Tensor:
        jacobian, x = self.jacobian, self.x.flatten(1)
        measured = self.posterior.measure(x)

        def movement(image: Tensor) -> tuple[Tensor, Tensor]:
            moved = self.problem.operator.difference(self.posterior.measure(image), measured)
            return moved, jacobian.mean(moved.square()).sqrt() / (self.noise + TINY)

        moved, size = movement(sharp)
        for _ in range(CORRECTIONS):
            if not (too_far := size > MOST_LEEWAY).any():
                break
            free = ((sharp > 0) & (sharp < 1)) + CLIPPED_SHARE
            excess = (moved * (1 - LEEWAY / size)).where(too_far, 0)
            step = jacobian.explain(Covariance(free.mul), RIDGE * jacobian.gain, excess)
            moved, size = movement(sharp := (sharp - step).clamp(0, 1))
        return x.lerp(sharp, MOST_LEEWAY / size.clamp(min=MOST_LEEWAY))
