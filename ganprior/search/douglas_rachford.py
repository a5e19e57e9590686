"""Douglas–Rachford splitting (Lions 1979) on ‖y − Dc‖² + λ‖c‖₁, for a matrix D with few rows.

Its data step is exact, so it needs a third of the primal-dual method's iterations, however badly
D is conditioned.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ganprior.objectives.objective import Objective
from ganprior.row_groups import rows_times
from ganprior.rows import energy, flat
from ganprior.search.minimise import State
from ganprior.search.primal_dual import ITERATIONS, LEAST_LAMBDA, RELAXATION

THRESHOLD = 0.2
# A share of the objective.
GAP = 0.03
# Against the largest. Directions that are any weaker are rounding.
LEAST_GAIN = 1e-6


@dataclass(frozen=True, eq=False)
class DouglasRachford:
    """A step is `ITERATIONS` of the method. y is rotated so that D's rows are orthogonal.

    Args:
        rotation: Of y, (N, N).
        design: The rotated D, (N, n).
        gains: Its rows' squared lengths.
        care: Divides the gap within which the method's two points have met.
    """

    rotation: Tensor
    design: Tensor
    gains: Tensor
    care: float

    @classmethod
    def of(cls, design: Tensor, care: float) -> Self:
        gains, rotation = torch.linalg.eigh(rows_times(design, design.T))
        gains = gains.clamp(min=LEAST_GAIN * gains[-1])
        return cls(rotation, rows_times(rotation.T, design), gains, care)

    def start(self, objective: Objective, point: Tensor) -> State:
        y = rows_times(flat(objective.problem.y), self.rotation)
        lam = objective.problem.lam.maximum(LEAST_LAMBDA * self.gains[-1])
        residual = y - rows_times(point, self.design.T)
        guide = point + rows_times(residual / (self.gains + _ridge(lam)), self.design)
        value = energy(residual) + lam * point.abs().sum(1)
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
        point = reflected + correction
        value = energy(ridge * weights) + state["lam"] * point.abs().sum(1)
        # The value does not fall steadily, but the sparse point and the fitting one must meet.
        still = state["lam"] * disagreement.abs().sum(1) <= GAP / self.care * value
        return state | {"point": point, "value": value, "guide": guide, "still": still}


def _ridge(lam: Tensor) -> Tensor:
    return lam[:, None] / (2 * THRESHOLD)
