"""Strokes and dots on training patches, so that lines, text and stars are not taken for noise."""

import torch
from torch import Tensor

from lightning_modules.training.damage import Draws, as_grey_as

# One patch in so many is drawn on, with up to so many strokes.
ONE_IN, MOST_STROKES = 16, 96


def with_drawings(x: Tensor, generator: torch.Generator) -> Tensor:
    """Square patches, (B, 3, H, W), with some drawn on: in the half that gets real damage."""
    order = torch.randperm(len(x) // 2, generator=generator, device=x.device)
    rows = order[: max(1, len(x) // ONE_IN)]
    return x.index_copy(0, rows, _drawn(x[rows], Draws(x[rows], generator)))


def _drawn(x: Tensor, draws: Draws) -> Tensor:
    drawn = _colour(draws).lerp(x, draws.uniform(-1.5, 1.5).clamp(0, 1))
    drawn = drawn.lerp(_colour(draws), _strokes(draws, 2, width=20) * draws.chance(0.4))
    for _ in range(2):
        drawn = drawn.lerp(_colour(draws), _strokes(draws, MOST_STROKES // 2, width=1.6))
    return as_grey_as(x, drawn)


def _colour(draws: Draws) -> Tensor:
    """Often black, white or saturated."""
    colour = draws.uniform(-0.5, 1.5, (3, 1, 1)).clamp(0, 1)
    return colour[:, :1].where(draws.chance(0.5), colour)


def _strokes(draws: Draws, most: int, width: float) -> Tensor:
    """How much of each pixel they cover, (B, 1, H, W). Long ones are few."""
    side, each = draws.like.shape[-1], (most, 1, 1)
    places = torch.arange(side, device=draws.like.device)
    reach = draws.log_uniform(0.5, side)
    angle = draws.uniform(0, 4, each)
    angle = angle.floor().where(draws.chance(0.5), angle) * torch.pi / 2
    down, across = (
        axis - draws.uniform(0, side, each).floor() for axis in (places[:, None], places)
    )
    along = (across * angle.cos() + down * angle.sin()).abs() - reach * draws.uniform(shape=each)
    distance = along.relu().hypot(down * angle.cos() - across * angle.sin())
    cover = (width * draws.uniform(0.4, 1) - distance).clamp(0, 1)
    cover = cover.where(draws.chance(0.6), cover.round())
    shown = draws.uniform(shape=each) < draws.uniform() * 4 / reach
    return (cover * shown * draws.uniform(0.3, 2, each).clamp(max=1)).amax(1, keepdim=True)
