"""JPEG compression (Wallace 1992): each 8 × 8 block's DCT is rounded to a table of steps."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad, softshrink

from ganprior.errors import InputError
from ganprior.operators.mixing import LUMA
from ganprior.operators.operator import Operator, as_rows
from ganprior.runtime.dct import dct, inverse_dct
from ganprior.runtime.rows import as_tensor

BLOCK = 8
# RGB → Y, Cb and Cr.
TO_YCBCR = torch.stack([LUMA, (torch.eye(3)[2] - LUMA) / 1.772, (torch.eye(3)[0] - LUMA) / 1.402])
# The standard's example tables (ITU-T T.81, annex K), which most encoders scale.
LUMA_STEPS = (
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)
FIRST_CHROMA_STEPS = (17, 18, 24, 47), (18, 21, 26, 66), (24, 26, 56, 99), (47, 66, 99, 99)
OTHER_CHROMA_STEPS = 99
# Rounding's mean square is 1/12 of a step's square, and this much of it can be predicted. They
# were best on validation photographs at qualities 10 to 95.
MOST_AT_A_FREQUENCY, MOST_IN_A_BLOCK = 0.02, 0.03


@dataclass(frozen=True, eq=False)
class Jpeg(Operator):
    """y = x as a decoder shows it after compression.

    Args:
        steps: The tables of Y, Cb and Cr, out of 255: (3, 8, 8), or (B, 3, 8, 8).
            Grey images need only Y's.
        subsampling: By how much Cb and Cr are shrunk, down and across.
    """

    steps: Tensor
    subsampling: tuple[int, int] = (2, 2)

    by_row = ("steps",)

    def __post_init__(self) -> None:
        steps = as_rows("JPEG's steps", self.steps, axes=3)
        if steps.shape[2:] != (BLOCK, BLOCK) or not (steps > 0).all():
            raise InputError("JPEG's steps must be positive, in tables of 8 × 8")
        object.__setattr__(self, "steps", steps)

    @classmethod
    def of_quality(cls, quality: float | Tensor, subsampling: tuple[int, int] = (2, 2)) -> Self:
        """With libjpeg's tables for a quality from 1 to 100, or for one each, (B,)."""
        given, quality = quality, as_tensor(quality).float().view(-1, 1, 1, 1)
        if not quality.equal(quality.clamp(1, 100)):
            raise InputError(f"quality must be 1 to 100, not {given}")
        chroma = pad(torch.tensor(FIRST_CHROMA_STEPS), (0, 4, 0, 4), value=OTHER_CHROMA_STEPS)
        tables = torch.stack([torch.tensor(LUMA_STEPS), chroma, chroma]).to(quality.device)
        percent = (5000 // quality).where(quality < 50, 200 - 2 * quality)
        return cls(((tables * percent + 50) // 100).clamp(1, 255), subsampling)

    def __call__(self, x: Tensor) -> Tensor:
        rounded = [plane.round() for plane in self.coefficients(x)]
        return (self.image_of(rounded, x) + 128 / 255).clamp(0, 1)

    def smooth(self, x: Tensor) -> Tensor:
        return x

    def keep_known(self, x: Tensor, y: Tensor) -> Tensor:
        """x, with each coefficient moved to within half a step of y's (Zakhor 1992)."""
        pairs = zip(self.coefficients(x), self.coefficients(y), strict=True)
        excess = [softshrink(own - rounded, 0.5) for own, rounded in pairs]
        return (x - self.image_of(excess, x)).clamp(0, 1)

    def within_tables(self, x: Tensor, y: Tensor) -> Tensor:
        """x, drawn back towards y wherever it has removed more than these tables can have added."""
        excess = []
        for own, rounded in zip(self.coefficients(x), self.coefficients(y), strict=True):
            kept = change = own - rounded
            for axes, most in ((1, 2), MOST_AT_A_FREQUENCY), ((3, 4), MOST_IN_A_BLOCK):
                kept = kept * most / kept.square().mean(axes, keepdim=True).clamp(min=most)
            excess.append(change - kept)
        return x - self.image_of(excess, x)

    def coefficients(self, x: Tensor) -> list[Tensor]:
        """Of each plane, in units of its steps: (B, blocks down, blocks across, 8, 8)."""
        if x.shape[1] not in (1, 3):
            raise InputError(f"JPEG takes grey or RGB images, not {x.shape[1]} channels")
        if x.shape[1] > self.steps.shape[1]:
            raise InputError("JPEG needs three tables of steps for RGB images")
        planes = 255 * x - 128
        if x.shape[1] == 3:
            planes = torch.einsum("ac,bchw->bahw", _beside(x, TO_YCBCR), planes)
        found = []
        for number, plane in enumerate(planes.split(1, 1)):
            down, across = self.subsampling if number else (1, 1)
            margins = 0, -x.shape[3] % (BLOCK * across), 0, -x.shape[2] % (BLOCK * down)
            plane = avg_pool2d(pad(plane, margins, mode="replicate"), (down, across))[:, 0]
            blocks = plane.unfold(1, BLOCK, BLOCK).unfold(2, BLOCK, BLOCK)
            found.append(dct(blocks) / _beside(x, self.steps)[:, number, None, None])
        return found

    def image_of(self, coefficients: list[Tensor], like: Tensor) -> Tensor:
        """The linear way back from `coefficients`, with Cb and Cr interpolated as libjpeg does."""
        planes = []
        for number, blocks in enumerate(coefficients):
            values = inverse_dct(blocks * _beside(like, self.steps)[:, number, None, None]) / 255
            plane = values.transpose(2, 3).flatten(3).flatten(1, 2)[:, None]
            if number:
                plane = interpolate(plane, scale_factor=self.subsampling, mode="bilinear")
            planes.append(plane[..., : like.shape[2], : like.shape[3]])
        if len(planes) == 1:
            return planes[0]
        return torch.einsum(
            "ca,bahw->bchw", _beside(like, TO_YCBCR.inverse()), torch.cat(planes, 1)
        )


def _beside(x: Tensor, constant: Tensor) -> Tensor:
    """On x's device, without making a GPU wait."""
    return constant.to(x, non_blocking=True)
