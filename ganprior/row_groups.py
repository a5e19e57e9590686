"""Matrix libraries treat rows in groups, and round the leftover ones differently.

A search can grow that rounding into another local minimum, and a sweep into another λ. So batches
are padded to whole groups, and a row's result does not depend on its batch.
"""

from torch import Tensor
from torch.nn.functional import pad

ROW_GROUP = 4


def rows_times(rows: Tensor, matrix: Tensor) -> Tensor:
    """rows @ matrix."""
    if missing := -len(rows) % ROW_GROUP:
        return (pad(rows, (0, 0, 0, missing)) @ matrix)[: len(rows)]
    return rows @ matrix
