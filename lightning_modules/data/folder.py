"""Any folder of images, or a stack of them in one TIFF or .npy file."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import numpy as np
from PIL import Image, ImageOps

from ganprior.errors import InputError
from ganprior.files.images import list_files, passed_over, read_pages
from ganprior.files.page import Page, require_image_channels, to_channels
from ganprior.files.scale import Extent, Scale, choose_scale, extents_of
from ganprior.runtime.seeds import derive_seed
from lightning_modules.data.cache import decode_once, in_type
from lightning_modules.data.image_data import ImageData, Split

HELD_OUT_SHARE = 0.05
FEWEST_TO_SPLIT = 3

log = logging.getLogger(__name__)


class FolderData(ImageData):
    """The images in and below a folder, or in a stack, each cut to its central square and resized.

    An image's id is its path within the folder, and that alone decides its split. Later pages of
    a file add `#2`, `#3` and so on, and stay with the first, which they may much resemble.
    """

    def training_images(self) -> np.ndarray:
        def decode(path: Path) -> list[np.ndarray]:
            return [image for _, image in self._images(path, "train")]

        paths = self._paths("train")
        identity = type(self).__name__, str(self.root.resolve()), self.image_shape
        training = set(paths)
        held_out = [path for path in self._files if path not in training]
        return decode_once(paths, decode, identity, held_out)  # They have a say in the scale.

    def first_images(self, split: Split, count: int) -> tuple[np.ndarray, list[str]]:
        found = (each for path in self._paths(split) for each in self._images(path, split))
        names, images = zip(*islice(found, count), strict=True)
        dtype = np.result_type(*{image.dtype for image in images})
        return np.stack([in_type(image, dtype) for image in images]), list(map(self._id, names))

    @cached_property
    def root(self) -> Path:
        if self.folder is None:
            raise InputError("name the folder or the stack of images with --data_dir")
        return self.folder

    def split(self, paths: Sequence[Path]) -> dict[Split, list[Path]]:
        if len(paths) < FEWEST_TO_SPLIT:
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
    def _files(self) -> list[Path]:
        if self.root.is_file():
            return [self.root]
        files, others = (list(filter(self._is_data, paths)) for paths in list_files(self.root))
        if others:
            log.info(passed_over(others, "not images"))
        return files

    def _is_data(self, path: Path) -> bool:
        return True

    @cached_property
    def _splits(self) -> dict[Split, list[Path]]:
        """Of files, or else of pages, where there are too few files for each split to have one."""
        if len(self._files) >= FEWEST_TO_SPLIT:
            return self.split(self._files)
        return self.split([name for path in self._files for name in _named_pages(path)])

    def _paths(self, split: Split) -> list[Path]:
        """The files that hold the split's images."""
        if not self._splits[split]:
            raise InputError(f"{self.root} has no images in the {split} split")
        return self._splits[split] if len(self._files) >= FEWEST_TO_SPLIT else self._files

    def _id(self, path: Path) -> str:
        # Some file systems decompose accents; that must not move an image to another split.
        base = self.root.parent if self.root.is_file() else self.root
        return normalize("NFC", path.relative_to(base).as_posix())

    def _images(self, path: Path, split: Split) -> list[tuple[Path, np.ndarray]]:
        """A file's pages in the split, by name, as (C, H, W)."""
        require_image_channels(self.image_shape[0])
        pages = _named_pages(path)
        if len(self._files) < FEWEST_TO_SPLIT:
            pages = {name: pages[name] for name in self._splits[split] if name in pages}
        return [(name, image) for name in pages for image in self.cut(pages[name], split)]

    def cut(self, page: Page, split: Split) -> Iterator[np.ndarray]:
        """The images that a page gives, (C, H, W). Here that is one: its resized centre."""
        fit = partial(ImageOps.fit, size=self.image_shape[:0:-1], method=Image.Resampling.BILINEAR)
        yield np.array([fit(self.crop(plane)) for plane in self.planes(page)])

    def planes(self, page: Page) -> Sequence[Image.Image]:
        """Its channels, laid on white. Bytes stay bytes, and the rest become floats on [0, 1]."""
        channels = self.image_shape[0]
        values, is_bytes = page.colours, page.colours.dtype == np.uint8
        if not is_bytes:
            values = self._scale_for(values.dtype).to_unit(values).clip(0, 1)
        if page.alpha is not None:
            values = values * page.opacity + (255 if is_bytes else 1) * (1 - page.opacity)
            values = values.round().astype(np.uint8) if is_bytes else values
        if is_bytes:  # Checkpoints remember these images, so they need Pillow's exact greys.
            image = Image.fromarray(Page(values).samples)
            return image.convert("L" if channels == 1 else "RGB").split()
        return tuple(map(Image.fromarray, to_channels(values, channels).transpose(2, 0, 1)))

    @cached_property
    def _scale_for(self) -> Callable[[np.dtype], Scale]:
        """Common to all splits. This reads every file, which a folder of 8-bit images is spared."""
        rows = decode_once(self._files, _extents, ("extents", str(self.root.resolve())))
        return cache(partial(choose_scale, extents=list(map(Extent._make, rows.tolist()))))


def _named_pages(path: Path) -> dict[Path, Page]:
    first, *later = read_pages(path)
    return {path: first} | {Path(f"{path}#{n}"): page for n, page in enumerate(later, 2)}


def _extents(path: Path) -> list[np.ndarray]:
    rows = [np.array(each) for each in extents_of(page.colours for page in read_pages(path))]
    if not np.isfinite(np.array(rows)).all():
        raise InputError(f"the image {path} holds NaN or infinite values")
    return rows
