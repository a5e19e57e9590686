"""An objective over the generator's input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ganprior.batching import in_passes
from ganprior.objectives.data_terms import DataTerm, log_squared_error
from ganprior.objectives.objective import Objective, differentiate
from ganprior.objectives.penalties import Penalty


@dataclass(frozen=True, eq=False)
class LatentObjective(Objective):
    """data(G(z)) + penalty(z), for each row of a problem."""

    data: DataTerm
    penalty: Penalty

    def __call__(self, z: Tensor) -> Tensor:
        x = self.problem.prior(z)
        return self.data(x, self.problem) + self.penalty(z, x, self.problem)

    def value_and_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        def one_pass(rows: Tensor) -> tuple[Tensor, Tensor]:
            return differentiate(self.take(rows), z[rows])

        value, gradient = in_passes(one_pass, len(z), self.problem.prior)
        return value, gradient

    def scale(self, value: Tensor) -> Tensor:
        # A change in a logarithm is a relative change already.
        return torch.ones_like(value) if self.data is log_squared_error else value.abs()
