"""Douglas–Rachford splitting (Lions 1979) on ‖y − Dc‖² + λ‖c‖₁, for a matrix D with few rows.

Its data step is exact, so it needs a third of the primal-dual method's iterations, and no more
where D is ill-conditioned.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ganprior.objectives.objective import Objective
from ganprior.objectives.sparsity import L1
from ganprior.precision import EPSILON
from ganprior.problem import Problem
from ganprior.row_groups import rows_times
from ganprior.runtime.rows import energy, flat
from ganprior.search.minimise import State
from ganprior.search.primal_dual import ITERATIONS, LEAST_LAMBDA

# Of the shrinking step. The method is quickest near this, for images on [0, 1].
THRESHOLD = 0.2
# A share of the objective.
GAP = 0.03
# A mean disagreement below this is no error in any image.
NEGLIGIBLE = 5e-5
RELAXATION = 1.6


@dataclass(frozen=True, eq=False)
class DouglasRachford:
    """A step is `ITERATIONS` of the method. y is rotated so that D's rows are orthogonal.

    Args:
        basis: Gives the coefficients c of a point.
        rotation: Of y, (N, N).
        design: The rotated D, which is T on coefficients, (N, n).
        gains: Its rows' squared lengths.
        care: Divides the gap within which the method's two points have met.
    """

    basis: L1
    rotation: Tensor
    design: Tensor
    gains: Tensor
    care: float

    @classmethod
    def of(cls, problem: Problem, basis: L1, care: float) -> Self:
        units = torch.eye(flat(problem.y).shape[1], device=problem.y.device)
        design = basis.transform(problem.adjoint(units)).flatten(1)
        gram = rows_times(design, design.T)
        gains, rotation = (each.float() for each in torch.linalg.eigh(gram.double()))
        rounding = EPSILON * (gram.diagonal().sqrt() @ rotation.abs()).square()
        return cls(basis, rotation, rows_times(rotation.T, design), gains.maximum(rounding), care)

    def start(self, objective: Objective, point: Tensor) -> State:
        y = rows_times(flat(objective.problem.y), self.rotation)
        lam = objective.problem.lam.maximum(LEAST_LAMBDA * self.gains[self.gains != 0].median())
        coefficients = self.basis.transform(point).flatten(1)
        residual = y - rows_times(coefficients, self.design.T)
        guide = coefficients + rows_times(residual / (self.gains + _ridge(lam)), self.design)
        value = energy(residual) + lam * coefficients.abs().sum(1)
        return {"point": point, "value": value, "guide": guide, "y": y, "lam": lam}

    def step(self, objective: Objective, state: State) -> State:
        guide, ridge = state["guide"], _ridge(state["lam"])
        variances = self.gains + ridge
        for _ in range(ITERATIONS):
            removed = guide.clamp(-THRESHOLD, THRESHOLD)
            reflected = guide.add(removed, alpha=-2)
            weights = (state["y"] - rows_times(reflected, self.design.T)) / variances
            correction = rows_times(weights, self.design)
            disagreement = correction - removed
            guide = guide.add(disagreement, alpha=RELAXATION)
        fitting = reflected + correction
        value = energy(ridge * weights) + state["lam"] * fitting.abs().sum(1)
        # The value does not fall steadily, but the sparse point and the fitting one must meet.
        gap = disagreement.abs().sum(1) * self.care
        still = (state["lam"] * gap <= GAP * value) | (gap < NEGLIGIBLE * guide.shape[1])
        point = self.basis.inverse(fitting.view_as(state["point"]))
        return state | {"point": point, "value": value, "guide": guide, "still": still}


def _ridge(lam: Tensor) -> Tensor:
    return lam[:, None] / (2 * THRESHOLD)
