"""Batches of images as pictures."""

import math
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

GAP = 2


def grid(rows: Sequence[Tensor]) -> Image.Image:
    """Rows of images, each row (B, C, H, W) in [0, 1], with a grey line between neighbours."""
    padded = pad_sequence([_visible(row.detach().cpu()) for row in rows], True, padding_value=1)
    cells = pad(padded.clamp(0, 1), (0, GAP, 0, GAP), value=0.5)
    sheet = cells.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    return to_picture(sheet[:, :-GAP, :-GAP])


def to_picture(x: Tensor) -> Image.Image:
    """(C, H, W) in [0, 1]."""
    return Image.fromarray((255 * x).round_().byte().permute(1, 2, 0).squeeze(2).numpy())


def _visible(x: Tensor) -> Tensor:
    """A complex image shows its modulus as brightness and its phase as hue."""
    if x.shape[1] != 2:
        return x
    values = torch.complex(*(2 * x - 1).split(1, dim=1))
    hues = values.angle() - torch.tensor([0, 1, 2])[:, None, None] * math.tau / 3
    return values.abs() * (0.6 + 0.4 * hues.cos())
