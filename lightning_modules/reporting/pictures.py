"""Batches of images as pictures."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

GAP = 2


def grid(rows: Sequence[Tensor]) -> Image.Image:
    """Rows of images, each row (B, C, H, W) in [0, 1], with a grey line between neighbours."""
    cells = pad(torch.stack(list(rows)).detach().cpu().clamp(0, 1), (0, GAP, 0, GAP), value=0.5)
    count, columns, channels, height, width = cells.shape
    sheet = cells.permute(0, 3, 1, 4, 2).reshape(count * height, columns * width, channels)
    return Image.fromarray((255 * sheet[:-GAP, :-GAP].squeeze(2)).round().byte().numpy())
