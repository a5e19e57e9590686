"""CelebA (Liu, Luo, Wang and Tang 2015), as distributed or already cropped."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from PIL import Image

from ganprior.errors import InputError
from lightning_modules.data.folder import FolderData
from lightning_modules.data.image_data import DEFAULT_FOLDER, Split

LAYOUTS = (
    "celeba64",
    "celeba/img_align_celeba",
    "img_align_celeba/img_align_celeba",
    "img_align_celeba",
    ".",
)
LAST_TRAINING, LAST_VALIDATION = 162_770, 182_637
ALIGNED_SIZE = 178, 218
CENTRAL_108 = 35, 55, 143, 163


class CelebaData(FolderData):
    """Faces under their official file names, from which the official split follows."""

    own_shape = 3, 64, 64

    @cached_property
    def root(self) -> Path:
        folder = self.folder or DEFAULT_FOLDER
        for layout in LAYOUTS:
            if any((folder / layout).glob("[0-9]" * 6 + ".*")):
                return folder / layout
        raise InputError(
            f"no CelebA faces in {folder}: unpack img_align_celeba.zip there, "
            "or name the folder that holds 000001.jpg with --data_dir"
        )

    def split(self, paths: Sequence[Path]) -> dict[Split, list[Path]]:
        faces = [path for path in paths if path.parent == self.root and path.stem.isdecimal()]
        return {
            "train": [face for face in faces if int(face.stem) <= LAST_TRAINING],
            "validation": [f for f in faces if LAST_TRAINING < int(f.stem) <= LAST_VALIDATION],
            "test": [face for face in faces if int(face.stem) > LAST_VALIDATION],
        }

    def crop(self, image: Image.Image) -> Image.Image:
        return image.crop(CENTRAL_108) if image.size == ALIGNED_SIZE else image
