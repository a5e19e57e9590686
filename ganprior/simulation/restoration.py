"""Restoring a user's images: in tiles under a prior for any size, and else in the prior's frame."""

import math
from dataclasses import replace

from torch import Tensor

from ganprior.errors import InputError
from ganprior.files.page import Page
from ganprior.files.scale import Scale
from ganprior.priors import Prior
from ganprior.runtime.tiling import Progress
from ganprior.simulation import framed
from ganprior.simulation.damages import Damage
from ganprior.simulation.frame import Size
from ganprior.simulation.tiled import TiledSolver
from ganprior.simulation.window import in_own_window
from ganprior.solution import Solution
from ganprior.solvers.solver import Solver
from ganprior.solving import solve


def restore(
    y: Tensor,
    damage: Damage,
    prior: Prior,
    solver: Solver,
    seed: int = 0,
    page: Page | None = None,
    progress: Progress = lambda share: None,
    guessed: Scale | None = None,
) -> Solution:
    """The solution. For images, x is at full size and on the CPU.

    Args:
        y: Images, (B, C, H, W), or raw measurements, (B, m). A prior for any size takes one image.
        page: Where that image was read from, which says how saving has rounded it.
        guessed: The page's black and white, if they are only a guess, which x may then pass.
    """
    if damage.matrix:
        columns = damage.matrix.matrix.shape[1]
        shape = None if prior.image_shape else square_shape(columns)
        if not (prior.image_shape or shape):
            raise InputError(
                f"the matrix has {columns} columns, but under a prior for any size "
                "it must be for square images, grey or RGB"
            )
        return solve(y, damage.matrix, prior, solver, shape=shape, seed=seed)

    def undo(y: Tensor) -> Solution:
        if prior.image_shape:
            solution = framed.restore(y, damage, prior, solver, seed=seed)
        else:
            solution = damage.undo(y, TiledSolver(prior, solver, seed, progress), page)
        return replace(solution, x=solution.x.clamp_(0, 1))

    # A prior of one size has learned its images' brightness.
    if page and guessed and damage.takes_means and not prior.image_shape:
        is_saturated = page.colours.dtype.kind == "u" and bool(y.max() == 1)
        solution = in_own_window(y, damage, undo, is_bounded=is_saturated or guessed == (0, 1))
    else:
        solution = undo(y)
    x = solution.x
    if y.shape[1] == 3:  # A grey image stays grey, though the prior has colour.
        for image in (x[row] for row in range(len(y)) if (y[row] == y[row, :1]).all()):
            image[:] = image.mean(-3, keepdim=True)
    return solution


def restored_size(damage: Damage, size: Size, prior: Prior) -> Size:
    """Of the result for an image of `size`."""
    if prior.image_shape:
        return framed.frame_for(damage, size, prior).size
    return damage.restored_size(size)


def square_shape(values: int) -> tuple[int, int, int] | None:
    """The square image, grey or colour, of so many values. No number fits both."""
    shapes = ((c, math.isqrt(values // c), math.isqrt(values // c)) for c in (1, 3))
    return next((shape for shape in shapes if math.prod(shape) == values), None)
