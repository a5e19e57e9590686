"""Whole photographs of unequal sizes, as the test images of a prior for any size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ganprior.errors import InputError
from ganprior.files.images import read_pages
from lightning_modules.data.batches import on_unit_range
from lightning_modules.data.image_data import HeldOut, Split
from lightning_modules.data.photos import PhotoData

# The subfolders of the standard tests: their images, and Levin's kernels.
STANDARD_SETS, STANDARD_KERNELS = ("CBSD68", "Set11", "Set5"), "kernels"
# λ is chosen on tiles of this side, so that a sweep is one batch, however large the photographs.
# It is a multiple of the usual factors, and seven times the largest of Levin's kernels.
TILE = 192


@dataclass(frozen=True, eq=False)
class Photographs:
    """Held-out images that each make a batch of their own. They are read only when needed."""

    paths: Sequence[Path]
    ids: Sequence[str]
    read: Callable[[Path], Tensor]

    def batches(self, size: int) -> list[slice]:
        return [slice(row, row + 1) for row in range(len(self.ids))]

    def part(self, rows: slice) -> HeldOut:
        """One of the `batches`."""
        return HeldOut(torch.stack([self.read(path) for path in self.paths[rows]]), self.ids[rows])

    @cached_property
    def examples(self) -> list[slice]:
        """A batch of each shape. This reads every file, so a damaged one is found early."""
        return list({self.part(rows).images.shape: rows for rows in self.batches(1)}.values())


class WholePhotoData(PhotoData):
    """Test images keep their size, and grey ones their one channel. Other images are tiles."""

    def __init__(self, folder: Path | None) -> None:
        super().__init__(folder, (3, TILE, TILE))

    @cached_property
    def root(self) -> Path:
        folder = super().root
        return folder / "photos" if has_standard_sets(folder / "photos") else folder

    def split(self, paths: Sequence[Path]) -> dict[Split, list[Path]]:
        """No standard test image is ever drawn for validation."""
        if has_standard_sets(self.root):
            return self.split_by_subfolder(paths)
        return super().split(paths)

    def photographs(self, subfolder: str | None, count: int) -> Photographs:
        """The first of a subfolder, or else of the test split. None is a validation image."""
        splits = self.split(self._files)
        paths = splits["test"] if subfolder is None else self.files_in(subfolder)
        validation = set(splits["validation"])
        if not (paths := [path for path in paths if path not in validation][:count]):
            raise InputError(f"there are no test images in {self.root / (subfolder or '')}")
        return self.whole(paths)

    def files_in(self, subfolder: str) -> list[Path]:
        return self.within(subfolder, self._files)

    def whole(self, paths: Sequence[Path]) -> Photographs:
        """The first page of each file."""
        return Photographs(paths, list(map(self._id, paths)), self._read)

    def _is_data(self, path: Path) -> bool:
        """Kernels may be images too."""
        return not path.is_relative_to(self.root / STANDARD_KERNELS)

    def _read(self, path: Path) -> Tensor:
        page = read_pages(path)[0]
        return on_unit_range(torch.tensor(np.array(self.planes(page)[: page.colours.shape[2]])))


def has_standard_sets(folder: Path) -> bool:
    return any((folder / name).is_dir() for name in STANDARD_SETS)
