"""Any folder of images."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

import numpy as np
from PIL import Image, ImageOps

from ganprior.errors import InputError
from ganprior.images import list_images, read_image, to_array
from ganprior.seeds import derive_seed
from lightning_modules.data.cache import decode_once
from lightning_modules.data.image_data import ImageData, Split

HELD_OUT_SHARE = 0.05


class FolderData(ImageData):
    """The images in and below a folder, each cut to its central square and resized.

    An image's id is its path within the folder, and that alone decides its split.
    """

    def training_images(self) -> np.ndarray:
        paths = self._paths("train")
        identity = type(self).__name__, str(self.root.resolve()), self.image_shape
        return decode_once(paths, self._decode, identity)

    def first_images(self, split: Split, count: int) -> tuple[np.ndarray, list[str]]:
        paths = self._paths(split)[:count]
        return np.stack([self._decode(path) for path in paths]), [self._id(p) for p in paths]

    @cached_property
    def root(self) -> Path:
        if self.folder is None:
            raise InputError("name the folder of images with --data_dir")
        return self.folder

    def split(self, paths: Sequence[Path]) -> dict[Split, list[Path]]:
        if len(paths) < 3:
            raise InputError(f"{self.root} has {len(paths)} images; a split needs at least 3")
        lots = {path: derive_seed("split", self._id(path)) / 2**63 for path in paths}
        ordered = sorted(paths, key=lots.__getitem__)
        tests = max(1, sum(lot < HELD_OUT_SHARE for lot in lots.values()))
        validations = max(1, sum(lot > 1 - HELD_OUT_SHARE for lot in lots.values()))
        return {
            "test": ordered[:tests],
            "train": ordered[tests:-validations],
            "validation": ordered[-validations:],
        }

    def crop(self, image: Image.Image) -> Image.Image:
        """The part of an image that is worth modelling."""
        return image

    @cached_property
    def _splits(self) -> dict[Split, list[Path]]:
        return self.split(list_images(self.root))

    def _paths(self, split: Split) -> list[Path]:
        if not self._splits[split]:
            raise InputError(f"{self.root} has no images in the {split} split")
        return self._splits[split]

    def _id(self, path: Path) -> str:
        # Some file systems decompose accents; that must not move an image to another split.
        return normalize("NFC", path.relative_to(self.root).as_posix())

    def _decode(self, path: Path) -> np.ndarray:
        channels, height, width = self.image_shape
        image = self.crop(read_image(path, channels))
        return to_array(ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR))
