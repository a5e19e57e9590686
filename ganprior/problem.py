"""What a solver is given."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ganprior.operators import Operator, Parametric
from ganprior.operators.probes import is_linear
from ganprior.priors import Prior
from ganprior.runtime.rows import flat
from ganprior.runtime.seeds import stream


@dataclass(frozen=True, eq=False)
class Problem:
    """Find x from y = T(x) + noise, for each row.

    Args:
        y: (B, ...), zero where nothing was observed.
        operator: T.
        prior: The model of x.
        lam: λ, (B,). It is for each row, so that a sweep is one batch.
        seed: Fixes the starting points.
        noise_parameters: The noise model's, (B, p), while a search tries them.
    """

    y: Tensor
    operator: Operator
    prior: Prior
    lam: Tensor
    seed: int = 0
    noise_parameters: Tensor | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Tensor) -> Self:
        return replace(self, y=self.y[rows], operator=self.operator.take(rows), lam=self.lam[rows])

    def split(self, size: int) -> Iterator[Self]:
        """Into even parts of at most `size` rows."""
        rows = torch.arange(len(self), device=self.y.device)
        return map(self.take, rows.tensor_split(-(-len(self) // size)))

    def given(self, alpha: Tensor | None) -> Self:
        """With the operator's unknown parameters filled in, if it has any."""
        if isinstance(self.operator, Parametric) and alpha is not None:
            return replace(self, operator=self.operator.given(alpha))
        return self

    def is_linear(self) -> bool:
        return is_linear(self.operator, self.prior.image_shape, self.prior.device)

    def residual(self, x: Tensor) -> Tensor:
        """r = y − T(x), flat and real."""
        return flat(self.operator.difference(self.y, self.operator.smooth(x)))

    def forward(self, x: Tensor) -> Tensor:
        """T(x), flat and real."""
        return flat(self.operator.smooth(x))

    def adjoint(self, r: Tensor) -> Tensor:
        """Tᵀr for a linear T, with r flat and real."""
        if self.y.is_complex():
            r = torch.view_as_complex(r.reshape(len(r), -1, 2).contiguous())
        return self.operator.adjoint(r.reshape(-1, *self.y.shape[1:]), self.prior.image_shape)

    def measurement_count(self) -> Tensor:
        """N for each row. A complex measurement counts twice."""
        observed = self.operator.observed(self.y)
        parts = 2 if self.y.is_complex() else 1
        return parts * observed.expand(self.y.shape).reshape(len(self), -1).sum(1)

    def shortfall(self, x: Tensor) -> Tensor:
        """‖r‖, as a share of what the image adds to y, or of twice T's gain if that is less.

        The second counts where T is far more sensitive to brightness than to detail.
        """
        draws = torch.rand(x.shape[1:], generator=stream("shortfall")).to(x.device)
        residual, step = self.residual(x), 0.02
        change = self.operator.difference(
            *(self.forward(x.lerp(d, step)) for d in (draws, 1 - draws))
        )
        gain = change.norm(dim=1) / (step * (2 * draws - 1).std())
        signal = flat(self.y) - self.forward(torch.zeros_like(x))
        return residual.norm(dim=1) / signal.norm(dim=1).fmin(2 * gain)
