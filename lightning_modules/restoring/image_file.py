"""One input image file: its pages as a solver sees them, and restored pages in its own terms."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ganprior.errors import InputError
from ganprior.files.images import read_pages
from ganprior.files.page import Page, Resolution, require_image_channels, to_channels
from ganprior.files.scale import Extent, Scale, choose_scales
from ganprior.restoring.frame import Size, resize

# Noise may pass [0, 1]. Values far outside a given range would only throw the solver.
LOWEST, HIGHEST = -1, 2


class ImageFile:
    """The pages of a file, which share one scale.

    Args:
        scale: Overrides the one that the file's values suggest.
        missing: (H, W), True at pixels whose values mean nothing. All others are kept exactly.
    """

    def __init__(self, path: Path, scale: Scale | None, missing: np.ndarray | None) -> None:
        self.pages, self.missing = read_pages(path), missing
        extents = [Extent.of(self._known_values(page)) for page in self.pages]
        if not np.isfinite([extent[1:] for extent in extents]).all():
            raise InputError("it holds NaN or infinite values; mark them in a mask, and inpaint")
        self.scales = {kind: scale or own for kind, own in choose_scales(extents).items()}

    def measured(self, page: Page, channels: int) -> Tensor:
        """(C, H, W), on about [0, 1]."""
        require_image_channels(channels)
        values = self.scales[page.colours.dtype.char].to_unit(page.colours).clip(LOWEST, HIGHEST)
        if self.missing is not None:
            values[self.missing] = 0
        return torch.from_numpy(to_channels(values, channels)).permute(2, 0, 1).contiguous()

    def restored(self, page: Page, x: Tensor) -> Page:
        """x, (C, H, W) on [0, 1], with the type, units, alpha, profile and resolution of `page`."""
        dtype, size = page.colours.dtype, (x.shape[1], x.shape[2])
        colours = self.scales[dtype.char].from_unit(x.permute(1, 2, 0).numpy(), dtype)
        if self.missing is not None and (len(x) == page.colours.shape[2] or page.is_grey):
            colours = np.where(self.missing[..., None], colours, page.colours[..., : len(x)])
        return replace(page if size == page.size else _enlarged(page, size), colours=colours)

    def _known_values(self, page: Page) -> np.ndarray:
        if self.missing is None:
            return page.colours
        if page.size != self.missing.shape:
            sizes = (" × ".join(map(str, each[::-1])) for each in (page.size, self.missing.shape))
            raise InputError("it has {} pixels, but the mask has {}".format(*sizes))
        return page.colours[~self.missing]


def _enlarged(page: Page, size: Size) -> Page:
    """Alpha at a larger size, and the resolution at which the picture is as large on paper."""
    if page.alpha is not None:
        scale = Scale(float(page.alpha.min()), float(page.alpha.max()))
        alpha = resize(torch.from_numpy(scale.to_unit(page.alpha[None, None, ..., 0])), size)
        enlarged = scale.from_unit(alpha[0, 0, ..., None].clamp(0, 1).numpy(), page.alpha.dtype)
        page = replace(page, alpha=enlarged)
    if page.resolution:
        (across, down, unit), factor = page.resolution, size[0] / page.size[0]
        page = replace(page, resolution=Resolution(factor * across, factor * down, unit))
    return page
