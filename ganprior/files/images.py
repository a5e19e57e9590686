"""Finding, reading and writing image files, at their own depth and with every page."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType

from PIL import Image, UnidentifiedImageError

from ganprior.errors import InputError, first_line
from ganprior.files import photos, png, stack
from ganprior.files.atomic import atomic_path
from ganprior.files.page import MOST_PIXELS, Page, require_within_limit

LOSSY_SUFFIXES = frozenset(
    {".avif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".webp"}
)
NETPBM_SUFFIXES = frozenset({".pbm", ".pfm", ".pgm", ".pnm", ".ppm"})
TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
SUFFIXES = LOSSY_SUFFIXES | NETPBM_SUFFIXES | TIFF_SUFFIXES | {".apng", ".bmp", ".gif", ".png"}


def list_files(folder: Path, suffixes: frozenset[str] = SUFFIXES) -> tuple[list[Path], list[Path]]:
    """The files in and below `folder`, sorted: those with one of `suffixes`, and the others.

    If there is none of the first, NumPy stacks count. Links are followed. Hidden files are left
    out, and so are W&B's folders.
    """
    wanted: list[Path] = []
    others: list[Path] = []
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "wandb")
        for path in (Path(parent, name) for name in files if name[0] != "."):
            (wanted if path.suffix.lower() in suffixes else others).append(path)
    if not wanted:  # Beside images, an array is more likely their labels or a kernel.
        wanted = [path for path in others if path.suffix.lower() == stack.SUFFIX]
        others = [path for path in others if path.suffix.lower() != stack.SUFFIX]
    return sorted(wanted), sorted(others)


def passed_over(paths: Sequence[Path], reason: str) -> str:
    """A line that tells the user of files that a run does not read."""
    if len(paths) == 1:
        return f"Passed over 1 file ({reason}): {paths[0]}"
    return f"Passed over {len(paths)} files ({reason}), such as {paths[0]}"


def read_pages(path: Path, most_pixels: int = MOST_PIXELS) -> list[Page]:
    """Every page or frame, upright. Previews and thumbnails are not pages.

    Args:
        most_pixels: The limit for all pages together, checked before they are decoded.
    """
    check_pixels = partial(require_within_limit, f"the image {path}", most=most_pixels)
    try:
        reader = stack if path.suffix.lower() == stack.SUFFIX else _tiff_or(photos, path)
        return reader.read(path, check_pixels)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"the image {path} has over {MOST_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InputError(f"cannot read the image {path}: it is not a {path.suffix} file") from error
    except Exception as error:  # On a damaged file, decoders raise errors of every kind.
        raise InputError(f"cannot read the image {path}: {first_line(error)}") from error


def read_single_page(path: Path, most_pixels: int = MOST_PIXELS) -> Page:
    first, *others = read_pages(path, most_pixels)
    if others:
        raise InputError(f"{path} must have one page, not {1 + len(others)}")
    return first


def suffix_for(pages: Sequence[Page]) -> str:
    """PNG holds one page of 8 or 16 unsigned bits. All else needs TIFF."""
    return ".png" if len(pages) == 1 and pages[0].colours.dtype in ("u1", "u2") else ".tif"


def write_pages(path: Path, pages: Sequence[Page], note: str) -> None:
    """`path` ends in `suffix_for(pages)`. `read_note` gives back the note, which is ASCII."""
    with atomic_path(path) as scratch:
        _tiff_or(png, path).write(scratch, pages, note)


def read_note(path: Path) -> str | None:
    """The note of a file from `write_pages`, or None for any other file."""
    with suppress(Exception):  # Any file may be in the way, of any kind and in any state.
        return _tiff_or(png, path).read_note(path)
    return None


def _tiff_or(other: ModuleType, path: Path) -> ModuleType:
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return other
    from ganprior.files import tiff  # Most runs can start without it.

    return tiff
