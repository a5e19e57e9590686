"""BFGS with a curvature model and a line search for each row.

A step is one evaluation. A row whose trial fails stays where it is and shortens its next one, so
no row waits for another's line search.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vecdot

from ganprior.objectives.latent import LatentObjective
from ganprior.row_groups import rows_times
from ganprior.runtime.rows import where_rows
from ganprior.search.curvature import inverse_curvature
from ganprior.search.minimise import State

# A share of the longest.
FIRST_STEP = 0.75
SUFFICIENT_DECREASE = 1e-4
STILL_STEEP = 0.7
LARGEST_RESCALING = 2


@dataclass(frozen=True)
class BFGS:
    """Quasi-Newton search. The latent is short, so each row keeps its whole inverse Hessian.

    Args:
        slack: The share by which a step may raise the value. G's kinks and rounding would
            otherwise shorten the steps to nothing.
        informed: Whether the model starts from the generator's mean curvature, or the identity.
        reach: The longest step, as a root mean square in deviations of z.
    """

    slack: float = 0.03
    informed: bool = True
    reach: float = 0.4

    def start(self, objective: LatentObjective, point: Tensor) -> State:
        value, gradient = objective.value_and_gradient(point)
        model = torch.eye(point.shape[1], device=point.device)
        if self.informed:
            prior = objective.problem.prior
            model[: prior.latent_dim, : prior.latent_dim] = inverse_curvature(prior, prior.device)
        scale = FIRST_STEP * self.reach / _rms(rows_times(gradient, model)).clamp(min=1e-20)
        return {
            "point": point,
            "value": value,
            "gradient": gradient,
            "inverse_hessian": scale[:, None, None] * model,
            "length": torch.ones_like(value),
        }

    def step(self, objective: LatentObjective, state: State) -> State:
        gradient, inverse_hessian = state["gradient"], state["inverse_hessian"]
        direction = -_times(inverse_hessian, gradient)
        length = state["length"].minimum(self.reach / _rms(direction))
        move = length[:, None] * direction
        trial = state["point"] + move
        value, new_gradient = objective.value_and_gradient(trial)

        slope, new_slope = vecdot(gradient, move), vecdot(new_gradient, move)
        rise = value - state["value"]
        allowed = SUFFICIENT_DECREASE * slope + self.slack * objective.scale(state["value"])
        accepted = rise <= allowed
        longer = torch.where(new_slope < STILL_STEEP * slope, 2 * length, 1).clamp(min=1)
        # To the lowest point of the parabola through what is known along the move.
        shorter = length * (slope / (2 * (slope - rise))).nan_to_num(0.1).clamp(0.1, 0.5)
        # A failed trial measures curvature too.
        curved = (new_slope > 0.99 * slope) & (new_slope < torch.inf)
        return {
            "point": where_rows(accepted, trial, state["point"]),
            "value": torch.where(accepted, value, state["value"]),
            "gradient": where_rows(accepted, new_gradient, gradient),
            "inverse_hessian": _updated(inverse_hessian, move, new_gradient - gradient, curved),
            "length": torch.where(accepted, longer, shorter),
        }


TEXTBOOK = BFGS(slack=0, informed=False)


def _updated(inverse_hessian: Tensor, move: Tensor, change: Tensor, rows: Tensor) -> Tensor:
    """The self-scaling BFGS update from a move and its change of gradient, on the chosen rows.

    BFGS is slow to mend a model whose steps are too short, so such a model is first scaled up.
    """
    curvature = vecdot(move, change)[:, None]
    predicted = _times(inverse_hessian, change)
    ratio = vecdot(change, predicted)[:, None] / curvature
    scale = torch.where(rows[:, None], (1 / ratio).clamp(1, LARGEST_RESCALING), 1)
    half = ((1 + scale * ratio) / 2 * move - scale * predicted) / curvature
    half, move = (torch.where(rows[:, None], vector, 0) for vector in (half, move))
    left, right = torch.stack([half, move], 2), torch.stack([move, half], 1)
    return (scale[:, :, None] * inverse_hessian).baddbmm_(left, right)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors[:, None] @ matrices).squeeze(1)


def _rms(vectors: Tensor) -> Tensor:
    return vectors.norm(dim=1) / vectors.shape[1] ** 0.5
