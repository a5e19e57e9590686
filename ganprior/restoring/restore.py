"""From damaged images to restored ones, at their own size."""

from dataclasses import replace

from torch import Tensor

from ganprior.priors import Prior
from ganprior.restoring.damages import Damage
from ganprior.restoring.frame import Frame
from ganprior.solution import Solution
from ganprior.solving import solve


def restore(
    y: Tensor, damage: Damage, prior: Prior, solver: str = "auto", seed: int = 0
) -> Solution:
    """The solution for damaged images, (B, C, H, W) on the CPU, with x there and at full size."""
    side = prior.image_shape[-1]
    frame = Frame(damage.restored_size((y.shape[2], y.shape[3]), side), side)
    solution = solve(*damage.pose(y, frame), prior, solver, seed=seed)
    alpha = None if solution.alpha is None else solution.alpha.cpu()
    x = damage.finish(frame.view(solution.x.cpu(), frame.size), y, frame, alpha)
    if y.shape[1] == 3:
        grey = (y == y[:, :1]).flatten(1).all(1)
        x[grey] = x[grey].mean(-3, keepdim=True)
    # Scaling down averages noise away, so the solver's estimate would mislead.
    noise = solution.noise if max(y.shape[2:]) <= side else None
    return replace(solution, x=x.clamp(0, 1), alpha=alpha, noise=noise)
