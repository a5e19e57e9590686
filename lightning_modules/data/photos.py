"""Photographs of any size, cut into square tiles at their own resolution."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from ganprior.files.page import Page
from lightning_modules.data.folder import FolderData
from lightning_modules.data.image_data import Split

# Shrinking shows larger structures, and hides the files' own compression.
SCALES = 1, 0.75, 0.5
# Along each side, so that a few large photographs neither fill the disk nor outweigh the rest.
MOST_TILES = 8


class PhotoData(FolderData):
    """A training image gives many tiles of `image_shape`, and a held-out one its central tile.

    Subfolders named `train` and `validation` are those splits, and all else is the test split.
    Without them, an image's path decides its split, as in any folder.
    """

    @cached_property
    def root(self) -> Path:
        folder = super().root
        return folder / "photos" if (folder / "photos" / "train").is_dir() else folder

    def split(self, paths: Sequence[Path]) -> dict[Split, list[Path]]:
        splits = self.split_by_subfolder(paths)
        return splits if splits["train"] and splits["validation"] else super().split(paths)

    def split_by_subfolder(self, paths: Sequence[Path]) -> dict[Split, list[Path]]:
        train, validation = self.within("train", paths), self.within("validation", paths)
        others = {*train, *validation}
        test = [path for path in paths if path not in others]
        return {"train": train, "validation": validation, "test": test}

    def within(self, subfolder: str, paths: Sequence[Path]) -> list[Path]:
        return [path for path in paths if path.is_relative_to(self.root / subfolder)]

    def cut(self, page: Page, split: Split) -> Iterator[np.ndarray]:
        planes, side = self.planes(page), self.image_shape[-1]
        for scale in SCALES if split == "train" else SCALES[:1]:
            size = round(scale * planes[0].width), round(scale * planes[0].height)
            if scale < 1 and min(size) < side:
                return
            image = np.stack([np.asarray(p.resize(size, Image.Resampling.BICUBIC)) for p in planes])
            image = image if image.dtype == np.uint8 else image.clip(0, 1)
            lacking = [(0, 0), *((0, max(0, side - each)) for each in image.shape[1:])]
            image = np.pad(image, lacking, "symmetric")
            corners = (_corners(each, side, split) for each in image.shape[1:])
            for top, left in product(*corners):
                yield image[:, top : top + side, left : left + side]


def _corners(length: int, side: int, split: Split) -> Sequence[int]:
    if split != "train":
        return [(length - side) // 2]
    return np.linspace(0, length - side, min(MOST_TILES, -(-length // side)), dtype=int).tolist()
