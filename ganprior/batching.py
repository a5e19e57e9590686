"""How rows are cut into batches: to fit memory, and so that the cut does not change the result."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ganprior.priors import Prior
from ganprior.row_groups import ROW_GROUP

# A CPU is fastest while a pass stays near its cache; a GPU needs large passes to be busy.
CPU_VALUES = 2**19
GPU_VALUES = 2**25


def in_passes(
    compute: Callable[[Tensor], tuple[Tensor, ...]], count: int, prior: Prior
) -> tuple[Tensor, ...]:
    """Join `compute(rows)` over the row numbers below `count`, a few at a time."""
    groups = -(-count // ROW_GROUP)
    rows = torch.arange(groups * ROW_GROUP, device=prior.device).clamp(max=count - 1)
    passes = min(groups, -(-count * math.prod(prior.image_shape) // _values(prior)))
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


def images_per_search(prior: Prior, starts: int = 1) -> int:
    """How many images to search together. Each start holds its measurements and a k × k matrix."""
    row = math.prod(prior.image_shape) + prior.latent_dim**2
    return max(1, 16 * _values(prior) // (starts * row))


def _values(prior: Prior) -> int:
    return CPU_VALUES if prior.device.type == "cpu" else GPU_VALUES
