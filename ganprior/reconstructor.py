"""A solver in the form that deepinv calls."""

from typing import Any

from torch import Tensor, nn

from ganprior.priors import Prior
from ganprior.solving import solve


class Reconstructor(nn.Module):
    """`model(y, physics)` → images. `solver` and `options` are those of `solve`."""

    def __init__(self, prior: Prior, solver: str = "auto", **options: Any) -> None:
        super().__init__()
        self.prior = prior
        self.solver = solver
        self.options = options

    def forward(self, y: Tensor, physics: nn.Module, **_: Any) -> Tensor:
        return solve(y, physics, self.prior, self.solver, **self.options).x.to(y.device)
