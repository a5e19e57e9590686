"""How rows are cut into batches: to fit memory, and so that the cut does not change the result."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ganprior.priors import Prior
from ganprior.row_groups import PAIR, ROW_GROUP

# A CPU is fastest while a pass stays near its cache; a GPU needs large passes to be busy.
CPU_VALUES = 2**19
GPU_VALUES = 2**25
# Beyond this many values, a row is too slow to pad with more than oneDNN needs.
COSTLY_ROW = 2**12


def in_passes(
    compute: Callable[[Tensor], tuple[Tensor, ...]], count: int, prior: Prior, pad: bool = True
) -> tuple[Tensor, ...]:
    """Join `compute(rows)` over the row numbers below `count`, a few at a time.

    Args:
        pad: Whether the last row repeats up to a whole group. Searches need that.
    """
    values = math.prod(prior.image_shape)
    group = (PAIR if values > COSTLY_ROW else ROW_GROUP) if pad else 1
    groups = -(-count // group)
    rows = torch.arange(groups * group, device=prior.device).clamp(max=count - 1)
    passes = min(groups, -(-count * values // _values(prior)))
    while True:
        try:
            parts = [compute(part.flatten()) for part in rows.view(groups, -1).tensor_split(passes)]
            break
        except torch.OutOfMemoryError:  # A wide network, or a GPU that others use too.
            if passes == groups:
                raise
            passes = min(groups, 2 * passes)
    return tuple(torch.cat(outputs)[:count] for outputs in zip(*parts, strict=True))


def generate(prior: Prior, z: Tensor) -> Tensor:
    """G(z) for any number of rows."""
    return in_passes(lambda rows: (prior(z[rows]),), len(z), prior)[0]


def images_per_search(prior: Prior, copies: int) -> int:
    """How many images to search together, if each holds `copies` of an image and a k × k matrix."""
    row = math.prod(prior.image_shape) + prior.latent_dim**2
    return max(1, 16 * _values(prior) // (copies * row))


def _values(prior: Prior) -> int:
    return CPU_VALUES if prior.device.type == "cpu" else GPU_VALUES
