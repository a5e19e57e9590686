"""How work is cut to fit memory. Rows never interact, so no cut changes a result.

There are two cuts. `Solver` takes a *batch* of images at a time, with all their starts and state.
Within a batch, networks see a *pass* of rows at a time, since their activations are far larger.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ganprior.runtime.kernels import PAIR, ROW_GROUP

# Image values in a pass. A CPU is fastest near its cache.
CPU_VALUES = 2**19
# A GPU needs large passes to be busy. Each value is allowed so many bytes of its memory, of which
# a batch takes 64.
GPU_BYTES, MOST_GPU_VALUES = 1024, 2**26
# Enough to spread a step's fixed cost over many rows, in well under a gigabyte on a CPU.
PASSES_IN_A_BATCH = 16
# Beyond this many values, a row is too slow to pad with more than oneDNN needs.
COSTLY_ROW = 2**12
# oneDNN keeps a kernel for each number of rows, which fragments the heap. So large passes come in
# few sizes.
MANY_ROWS, LARGE_GROUP = 256, 64


def batches(count: int, values: float, device: torch.device) -> Sequence[Tensor]:
    """The numbers below `count` in batches, for images that each hold so many `values`."""
    size = max(1, int(PASSES_IN_A_BATCH * _values_in_a_pass(device) / values))
    return torch.arange(count, device=device).split(size)


def in_passes(
    compute: Callable[[Tensor], tuple[Tensor, ...]],
    like: Tensor,
    image_shape: Sequence[int],
    pad: bool = True,
) -> tuple[Tensor, ...]:
    """Join `compute(row numbers)` over all rows, a pass at a time.

    Args:
        like: Any tensor with these rows, on their device.
        pad: Whether the last row repeats up to a whole group, so that it rounds as in any batch.
    """
    count, values = len(like), math.prod(image_shape)
    group = (PAIR if values > COSTLY_ROW else ROW_GROUP) if pad else 1
    if min(count, _values_in_a_pass(like.device) // values) >= MANY_ROWS:
        group = LARGE_GROUP
    groups = -(-count // group)
    rows = torch.arange(groups * group, device=like.device).clamp(max=count - 1)
    passes = min(groups, -(-count * values // _values_in_a_pass(like.device)))
    while True:
        try:
            parts = [compute(part.flatten()) for part in rows.view(groups, -1).tensor_split(passes)]
            return tuple(torch.cat(outputs)[:count] for outputs in zip(*parts, strict=True))
        except torch.OutOfMemoryError:  # A wide network, or a GPU that others use too.
            if passes == groups:
                raise
            passes = min(groups, 2 * passes)


def _values_in_a_pass(device: torch.device) -> int:
    if device.type != "cuda":
        return CPU_VALUES
    # Not the free memory, or results would round differently from run to run.
    return min(MOST_GPU_VALUES, torch.cuda.get_device_properties(device).total_memory // GPU_BYTES)
