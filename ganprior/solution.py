"""What a solver returns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor

from ganprior.runtime.rows import tensors_of


class Status(StrEnum):
    """How the search for one image ended."""

    CONVERGED = "converged"
    """The objective stopped falling, or `auto` has finished refining the image."""
    STEP_LIMIT = "step-limit"
    """It was still falling at the last step. The best iterate is returned, and is usable."""
    DIVERGED = "diverged"
    """It was never finite, so x means nothing. Check the scale of y, and the operator for NaN."""
    MISFIT = "misfit"
    """The image is not of the prior's kind, or y is on another scale. Do not trust x."""
    UNKNOWN = "unknown"
    """A user's function gave finite images, and did not say how its search ended."""


@dataclass(frozen=True, eq=False)
class Solution:
    """The recovered images. Every field has an entry for each image, or is None.

    Attributes:
        x: (B, C, H, W) in [0, 1], or (B, 2, C, H, W) for a pair of priors.
        residual: ‖y − T(x̂)‖, (B,), for the solver's estimate x̂ before known pixels are put back.
        steps: Steps taken by the winning start, (B,).
        status: How its search ended.
        method: The route that ran, such as `bfgs` or `message-passing`.
        z: (B, k), from a solver that uses the generator.
        alpha: The operator's estimated parameters, (B, ...), if it has unknown ones.
        noise: The noise level that `auto` or `map` estimates, (B,). `map`'s includes what the
            generator misses.
        samples: Plausible images, (B, S, ...), if `auto` was asked for them.
        deviation: With them, the uncertainty of each value of x.
        history: If asked for, the lowest objective after each step, (B, the most steps allowed).
    """

    x: Tensor
    residual: Tensor
    steps: Tensor
    status: tuple[Status, ...]
    method: tuple[str, ...]
    z: Tensor | None = None
    alpha: Tensor | None = None
    noise: Tensor | None = None
    samples: Tensor | None = None
    deviation: Tensor | None = None
    history: Tensor | None = None

    def take(self, rows: Tensor) -> Solution:
        """Of the images numbered `rows`."""
        status, method = (
            tuple(each[n] for n in rows.tolist()) for each in (self.status, self.method)
        )
        return replace(self, status=status, method=method, **tensors_of(self, rows))

    def with_rows(self, rows: Tensor, other: Solution) -> Solution:
        """With the images numbered `rows` taken from a solution of those alone."""
        places = {row: place for place, row in enumerate(rows.tolist())}

        def merged(own: Any, new: Any) -> Any:
            if isinstance(own, tuple):
                return tuple(new[places[n]] if n in places else old for n, old in enumerate(own))
            return own if own is None else own.index_copy(0, rows, new)

        return Solution(*map(merged, vars(self).values(), vars(other).values(), strict=True))

    @staticmethod
    def join(parts: Iterable[Solution], count: int) -> Solution:
        """`count` images from their batches, of which it holds only one at a time."""
        fields: dict[str, Any] = {"status": (), "method": ()}
        for part in parts:
            done = len(fields["status"])
            for name, value in vars(part).items():
                if torch.is_tensor(value):
                    if name not in fields:
                        fields[name] = value.new_empty(count, *value.shape[1:])
                    fields[name][done : done + len(value)] = value
                elif value is not None:
                    fields[name] += value
        return Solution(**fields)
