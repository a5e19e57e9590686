"""Inpainting at an image's own pixels: only around the holes, and large ones from coarse to fine.

A local denoiser fills a few pixels in from a hole's edge. What lies deeper is taken from the same
problem at half the size, so every hole that a solver sees is thin.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from ganprior.operators import Mask
from ganprior.runtime.tiling import SIDE, Window, in_tiles, windows
from ganprior.simulation.tiled import TiledSolver

# How far into a hole the solver fills, at each scale. Half of it lost 0.9 dB on validation images.
DEPTH = 8
# The known pixels that it sees around the holes of a tile.
CONTEXT = 16
# Small tiles follow a scratch closely, and large ones overlap least. The cheapest is taken.
SIDES = SIDE // 8, SIDE // 4, SIDE // 2, SIDE


def fill_holes(y: Tensor, known: Tensor, solver: TiledSolver, share: float = 1) -> Tensor:
    """y, from `solver.as_certain`, with its pixels outside `known`, (H, W), filled in.

    Args:
        share: Of the progress bar, for this scale and the coarser ones.
    """
    from scipy.ndimage import maximum_filter  # Here, since it is slow to import.

    deep = ~torch.from_numpy(maximum_filter(known.numpy(), 2 * DEPTH + 1))
    if deep.any():
        share /= 2
        coarse = fill_holes(*_halved(y, known), solver, share)
        enlarged = interpolate(coarse, scale_factor=2, mode="bilinear")
        y, known = enlarged[..., : len(known), : known.shape[1]].where(deep, y), known | deep

    boxes = partial(_around_holes, ~known.numpy())
    work = {side: sum(_area(boxes(w)) for w in windows(known.shape, side)) for side in SIDES}
    side = min(SIDES, key=work.__getitem__)

    colours = y.shape[1] // (1 + solver.uncertainty)

    def fill_tile(window: Window) -> Tensor:
        x = y[..., *window].clone()
        if box := boxes(window):
            part = x[..., *box]
            found = solver.solve(part[:, :colours], Mask(known[window][box]))
            part[:, :colours] = found[:, :colours]
            # What a coarser scale has filled in stays as uncertain as it was there.
            part[:, colours:] = part[:, colours:].hypot(found[:, colours:])
            solver.progress(share * _area(box) / work[side])
        return x

    return in_tiles(fill_tile, known.shape, side)


def _halved(y: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of each block's known pixels, and the blocks that have any."""
    total, weight = (avg_pool2d(each, 2, ceil_mode=True) for each in (y * known, 1.0 * known[None]))
    return total / weight.clamp(min=0.25), weight[0] > 0


def _around_holes(missing: np.ndarray, window: Window) -> Window | None:
    """The part of a tile that holds its holes and their context, if it has any."""
    rows, columns = (missing[window].any(axis).nonzero()[0] for axis in (1, 0))
    if not len(rows):
        return None
    down, across = (
        slice(max(0, found[0] - CONTEXT), min(length, found[-1] + 1 + CONTEXT))
        for found, length in zip((rows, columns), missing[window].shape, strict=True)
    )
    return down, across


def _area(box: Window | None) -> int:
    return int(math.prod(span.stop - span.start for span in box)) if box else 0
