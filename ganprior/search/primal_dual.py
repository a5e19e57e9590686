"""The relaxed primal-dual method (Chambolle 2011) on ‖r‖² + λ·sparsity(x), for a linear T.

Its threshold does not shrink with λ, so a small λ does not slow it as it does proximal gradient.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ganprior.objectives.objective import Objective
from ganprior.objectives.sparsity import Sparsity
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row, energy, where_rows
from ganprior.runtime.seeds import stream
from ganprior.search.minimise import State

ITERATIONS = 10
RELAXATION = 1.6
BLOCK = 8
# The share of the objective that may still be owed to the data term.
DATA_GAP = 0.05
# Against ‖T‖². Below it, the rounding of r would outweigh the penalty.
LEAST_LAMBDA = 1e-7
POWER_STEPS = 6
# For what power iteration has not yet found.
MARGIN = 1.2


@dataclass(frozen=True)
class PrimalDual:
    """A step is `ITERATIONS` of the method.

    Args:
        care: Divides the movement below which x is still. The objective is too flat to tell alone.
    """

    sparsity: Sparsity
    care: float = 1

    def start(self, objective: Objective, point: Tensor) -> State:
        problem = objective.problem
        residual, squared_norm = problem.residual(point), _squared_norm(problem, point.shape[1:])
        lam = problem.lam.maximum(LEAST_LAMBDA * squared_norm)
        return {
            "point": point,
            "value": energy(residual) + lam * self.sparsity(point),
            "lam": lam,
            "x": point,
            "residual": residual,
            "multiplier": torch.zeros_like(residual),
            "dual": torch.zeros_like(self.sparsity.sparse_form(point)),
            "squared_norm": MARGIN * squared_norm,
        }

    def step(self, objective: Objective, state: State) -> State:
        problem, squared_norm = objective.problem, state["squared_norm"]
        point, residual, moved = self._iterate(problem, state)
        move = moved["x"] - state["x"]
        value = energy(residual) + state["lam"] * self.sparsity(point)
        # A direction that T magnifies more than was thought soon dominates, and undoes the step.
        magnified = energy(moved["residual"] - state["residual"]) / energy(move).clamp(min=1e-6)
        stable = magnified < squared_norm
        # By blocks, or a small hole that is still filling would go unseen.
        fastest = avg_pool2d(move.square().mean(1), BLOCK, ceil_mode=True).amax((1, 2)).sqrt()
        # At the minimum the multiplier is 2r. Until it has grown to that, x may only be slow.
        grown = energy(residual - moved["multiplier"] / 2) <= DATA_GAP / self.care * value
        return {name: where_rows(stable, moved[name], state[name]) for name in moved} | {
            "point": point,
            "value": value,
            "still": stable & grown & (fastest < self.sparsity.stillness / self.care),
            "lam": state["lam"],
            "squared_norm": squared_norm.where(stable, MARGIN * magnified),
        }

    def _iterate(self, problem: Problem, state: State) -> tuple[Tensor, Tensor, State]:
        """The last proximal point, its residual, and the relaxed variables to go on from."""
        x, residual, multiplier, dual = (state[n] for n in ("x", "residual", "multiplier", "dual"))
        rate = self.sparsity.threshold / state["lam"]
        dual_rate = 1 / (rate * state["squared_norm"])[:, None]
        damping = 1 / (1 + dual_rate / 2)
        rate, bound = by_row(rate, x), x.new_tensor(self.sparsity.threshold)
        for _ in range(ITERATIONS):
            descended = x.addcmul(rate, problem.adjoint(multiplier))
            point, new_dual = self.sparsity.shrink(descended, bound, dual)
            new_residual = problem.residual(point)
            new_multiplier = multiplier.addcmul(dual_rate, residual.lerp(new_residual, 2)) * damping
            x, residual = x.lerp(point, RELAXATION), residual.lerp(new_residual, RELAXATION)
            multiplier = multiplier.lerp(new_multiplier, RELAXATION)
            dual = dual if new_dual is dual else dual.lerp(new_dual, RELAXATION)
        moved = {"x": x, "residual": residual, "multiplier": multiplier, "dual": dual}
        return point, new_residual, moved


def _squared_norm(problem: Problem, shape: torch.Size) -> Tensor:
    """Nearly ‖T‖² for each row, by power iteration."""
    x = torch.randn(shape, generator=stream("power")).to(problem.prior.device)
    x = x.expand(problem.operator.images or 1, *x.shape)
    for _ in range(POWER_STEPS):
        x = problem.adjoint(problem.forward(x / by_row(x.flatten(1).norm(dim=1), x)))
    return x.flatten(1).norm(dim=1).expand(len(problem))
