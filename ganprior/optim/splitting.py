"""Two splitting methods for Σ weights·r² + λ·sparsity(x), where r = y − Tx and T is linear.

A step of either is `ITERATIONS` of the method. Their constants change only the speed and the
stopping point, and were tuned on validation digits and faces.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ganprior.objectives.latent import Objective
from ganprior.objectives.sparsity import L1, Sparsity
from ganprior.optim.minimise import State
from ganprior.problem import Problem
from ganprior.runtime.kernels import AffineMap, rows_times
from ganprior.runtime.rows import EPSILON, by_row, energy, flat, where_rows
from ganprior.runtime.seeds import stream

ITERATIONS = 10
# Both methods converge for any over-relaxation below 2.
RELAXATION = 1.6
# Against ‖T‖². Below it, the rounding of r would outweigh the penalty.
LEAST_LAMBDA = 1e-7

# Primal-dual: the side of the blocks in which movement is judged.
BLOCK = 8
# The share of the objective that may still be owed to the data term.
DATA_GAP = 0.05
# Steps of power iteration for ‖T‖², and a margin for what they have not yet found.
POWER_STEPS, MARGIN = 6, 1.2

# Douglas–Rachford: the shrinking step's threshold. It is quickest near this, for images on [0, 1].
THRESHOLD = 0.2
# Its two points have met once their distance is worth this share of the objective, or once their
# mean difference is no error in any image.
GAP, NEGLIGIBLE = 0.03, 5e-5


@dataclass(frozen=True)
class PrimalDual:
    """x ← prox(x + τTᵀu), u ← prox(u + σr̄), over-relaxed (Chambolle and Pock 2011).

    Its threshold does not shrink with λ, so a small λ does not slow it as it does ISTA.

    Args:
        accuracy: Divides the movement below which x has settled. The objective alone is too flat
            to tell.
    """

    sparsity: Sparsity
    accuracy: float = 1

    name: ClassVar = "primal-dual"

    def start(self, objective: Objective, point: Tensor) -> State:
        problem = objective.problem
        residual, squared_norm = problem.residual(point), _squared_norm(problem, point.shape[1:])
        lam = problem.lam.maximum(LEAST_LAMBDA * squared_norm)
        return {
            "point": point,
            "value": _weighted(problem, residual) + lam * self.sparsity(point),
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
        value = _weighted(problem, residual) + state["lam"] * self.sparsity(point)
        # A direction that T magnifies more than was thought soon dominates, and undoes the step.
        magnified = energy(moved["residual"] - state["residual"]) / energy(move).clamp(min=1e-6)
        stable = magnified < squared_norm
        # By blocks, or a small hole that is still filling would go unseen.
        fastest = avg_pool2d(move.square().mean(1), BLOCK, ceil_mode=True).amax((1, 2)).sqrt()
        # At the minimum the multiplier is 2·weights·r. Until it has grown to that, x is only slow.
        owed = _weighted(problem, residual - moved["multiplier"] / (2 * problem.weights))
        grown = owed <= DATA_GAP / self.accuracy * value
        return {name: where_rows(stable, moved[name], state[name]) for name in moved} | {
            "point": point,
            "value": value,
            "settled": stable & grown & (fastest < self.sparsity.tolerance / self.accuracy),
            "lam": state["lam"],
            "squared_norm": squared_norm.where(stable, MARGIN * magnified),
        }

    def _iterate(self, problem: Problem, state: State) -> tuple[Tensor, Tensor, State]:
        """The last proximal point, its residual, and the relaxed variables to go on from."""
        x, residual, multiplier, dual = (state[n] for n in ("x", "residual", "multiplier", "dual"))
        rate = self.sparsity.threshold / state["lam"]
        dual_rate = 1 / (rate * state["squared_norm"])[:, None]
        damping = 1 / (1 + dual_rate / (2 * problem.weights))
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


def _weighted(problem: Problem, residual: Tensor) -> Tensor:
    return (problem.weights * residual.square()).sum(1)


def _squared_norm(problem: Problem, shape: torch.Size) -> Tensor:
    """Nearly ‖T‖² for each row, by power iteration."""
    x = torch.randn(shape, generator=stream("power")).to(problem.device)
    x = x.expand(problem.operator.images or 1, *x.shape)
    for _ in range(POWER_STEPS):
        x = problem.adjoint(problem.forward(x / by_row(x.flatten(1).norm(dim=1), x)))
    return x.flatten(1).norm(dim=1).expand(len(problem))


@dataclass(frozen=True, eq=False)
class DouglasRachford:
    """g ← g + prox_data(2·shrink(g) − g) − shrink(g), for the lasso (Lions and Mercier 1979).

    It needs T on the coefficients as a matrix D with few rows. y is rotated so that those rows are
    orthogonal, which makes the data step exact. So it takes a third of the primal-dual method's
    iterations, and no more where D is ill-conditioned.

    Args:
        basis: Gives the coefficients c of a point.
        rotation: Of y, (N, N).
        design: The rotated D, which is T on coefficients, (N, n).
        gains: Its rows' squared lengths.
        accuracy: Divides the gap within which the method's two points have met.
    """

    basis: L1
    rotation: Tensor
    design: AffineMap
    gains: Tensor
    accuracy: float

    name: ClassVar = "douglas-rachford"

    @classmethod
    def of(cls, problem: Problem, basis: L1, accuracy: float) -> Self:
        units = torch.eye(flat(problem.y).shape[1], device=problem.y.device)
        units *= (problem.weights**0.5 * torch.ones_like(flat(problem.y)))[0]
        design = basis.transform(problem.adjoint(units)).flatten(1)
        gram = rows_times(design, design.T)
        gains, rotation = (each.float() for each in torch.linalg.eigh(gram.double()))
        rounding = EPSILON * (gram.diagonal().sqrt() @ rotation.abs()).square()
        rotated = AffineMap(rows_times(rotation.T, design))
        return cls(basis, rotation, rotated, gains.maximum(rounding), accuracy)

    def start(self, objective: Objective, point: Tensor) -> State:
        y = rows_times(objective.problem.weights**0.5 * flat(objective.problem.y), self.rotation)
        lam = objective.problem.lam.maximum(LEAST_LAMBDA * self.gains[self.gains != 0].median())
        coefficients = self.basis.transform(point).flatten(1)
        residual = y - self.design(coefficients)
        guide = coefficients + self.design.transposed(residual / (self.gains + _ridge(lam)))
        value = energy(residual) + lam * coefficients.abs().sum(1)
        return {"point": point, "value": value, "guide": guide, "y": y, "lam": lam}

    def step(self, objective: Objective, state: State) -> State:
        guide, ridge = state["guide"], _ridge(state["lam"])
        variances = self.gains + ridge
        for _ in range(ITERATIONS):
            removed = guide.clamp(-THRESHOLD, THRESHOLD)
            reflected = guide.add(removed, alpha=-2)
            weights = (state["y"] - self.design(reflected)) / variances
            correction = self.design.transposed(weights)
            disagreement = correction - removed
            guide = guide.add(disagreement, alpha=RELAXATION)
        fitting = reflected + correction
        value = energy(ridge * weights) + state["lam"] * fitting.abs().sum(1)
        # The value does not fall steadily, but the sparse point and the fitting one must meet.
        gap = disagreement.abs().sum(1) * self.accuracy
        settled = (state["lam"] * gap <= GAP * value) | (gap < NEGLIGIBLE * guide.shape[1])
        point = self.basis.inverse(fitting.view_as(state["point"]))
        return state | {"point": point, "value": value, "guide": guide, "settled": settled}


def _ridge(lam: Tensor) -> Tensor:
    return lam[:, None] / (2 * THRESHOLD)
