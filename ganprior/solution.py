"""What a solver returns."""

from dataclasses import dataclass
from enum import StrEnum

from torch import Tensor


class Status(StrEnum):
    """How the search for one image ended."""

    CONVERGED = "converged"
    """The objective stopped falling."""
    STEP_LIMIT = "step-limit"
    """It was still falling at the last step. The best iterate is returned, and is usable."""
    DIVERGED = "diverged"
    """It was never finite, so x means nothing. Check the scale of y, and the operator for NaN."""


@dataclass(frozen=True, eq=False)
class Solution:
    """The recovered images.

    Attributes:
        x: (B, C, H, W) in [0, 1], or (B, 2, C, H, W) for a pair of priors.
        z: (B, k), or None for a solver that does not use the generator.
        residual: ‖y − T(x̂)‖, (B,), for the solver's estimate x̂ before known pixels are put back.
        steps: Steps taken by the winning start, (B,).
        status: One for each image.
        alpha: The operator's estimated parameters, (B, ...), or None if it has no unknown ones.
        noise: The noise level that `map` estimates, (B,). It includes what the generator misses.
    """

    x: Tensor
    z: Tensor | None
    residual: Tensor
    steps: Tensor
    status: tuple[Status, ...]
    alpha: Tensor | None = None
    noise: Tensor | None = None
