"""What a solver returns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

import torch
from torch import Tensor


class Status(StrEnum):
    """How the search for one image ended."""

    CONVERGED = "converged"
    """The objective stopped falling, or `auto` has finished refining the image."""
    STEP_LIMIT = "step-limit"
    """It was still falling at the last step. The best iterate is returned, and is usable."""
    DIVERGED = "diverged"
    """It was never finite, so x means nothing. Check the scale of y, and the operator for NaN."""
    MISFIT = "misfit"
    """The image is not of the kind that the prior knows, so do not trust what `auto` filled in."""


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
        noise: The noise level that `auto` or `map` estimates, (B,). `map`'s includes what the
            generator misses.
        samples: Plausible images, (B, S, ...), if `auto` was asked for them.
        deviation: With them, the uncertainty of each value of x.
    """

    x: Tensor
    z: Tensor | None
    residual: Tensor
    steps: Tensor
    status: tuple[Status, ...]
    alpha: Tensor | None = None
    noise: Tensor | None = None
    samples: Tensor | None = None
    deviation: Tensor | None = None

    def take(self, rows: Tensor) -> Self:
        taken: dict[str, Any] = {
            name: t[rows] for name, t in vars(self).items() if torch.is_tensor(t)
        }
        return replace(self, **taken, status=tuple(self.status[row] for row in rows.tolist()))

    @staticmethod
    def join(parts: Iterable["Solution"], count: int) -> "Solution":
        """`count` images from their batches, of which it holds only one at a time."""
        tensors: dict[str, Any] = {}
        status: list[Status] = []
        for part in parts:
            for name, value in vars(part).items():
                if torch.is_tensor(value):
                    if name not in tensors:
                        tensors[name] = value.new_empty(count, *value.shape[1:])
                    tensors[name][len(status) :][: len(value)] = value
            status += part.status
        return Solution(z=tensors.pop("z", None), **tensors, status=tuple(status))
