"""Reading image files as people save them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ganprior.errors import InputError, first_line

SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
MOST_PIXELS = 120_000_000


def list_images(folder: Path) -> list[Path]:
    """The image files in and below `folder`, sorted.

    Links are followed. Hidden files are passed over, and so are the pictures in W&B's folders.
    """
    images, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "wandb")
        images += [Path(parent, name) for name in files if name[0] != "."]
    return sorted(path for path in images if path.suffix.lower() in SUFFIXES)


def image_size(path: Path) -> tuple[int, int]:
    """Width and height as stored, from the header alone."""
    with _opened(path) as file:
        return file.size


def read_image(path: Path, channels: int) -> Image.Image:
    """An upright 8-bit image, grey (1 channel) or RGB (3), with transparency laid on white."""
    if channels not in (1, 3):
        raise InputError(f"an image file cannot give the {channels} channels of a complex prior")
    with _opened(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode[0] in "IF":  # Pillow would clip these to 0…255, not scale them.
        white = 1 if image.mode == "F" else 65535
        image = Image.fromarray((np.asarray(image) / white * 255).clip(0, 255).round().astype("u1"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")


def require_within_limit(name: str, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise InputError(f"{name} has over {MOST_PIXELS:,} pixels: {width} × {height}")


def to_array(image: Image.Image) -> np.ndarray:
    """(C, H, W) bytes."""
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def read_mask(path: Path) -> np.ndarray:
    """(H, W), True where the file is white, which marks what is missing."""
    levels = np.asarray(read_image(path, channels=1))
    advice = "paint what is missing white (255), and the rest opaque black"
    # Soft edges and JPEG ringing are grey too, but they are a small part of what is marked.
    if ((levels > 64) & (levels < 192)).sum() > (levels >= 192).sum():
        raise InputError(f"the mask {path} is grey: {advice}")
    missing = levels > 127
    if missing.all() or not missing.any():
        share = "everything" if missing.any() else "nothing"
        raise InputError(f"the mask {path} hides {share}: {advice}")
    return missing


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as file:
            require_within_limit(f"the image {path}", *file.size)
            yield file
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"the image {path} has over {MOST_PIXELS:,} pixels") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot read the image {path}: {first_line(error)}") from error
