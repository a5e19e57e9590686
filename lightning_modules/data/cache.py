"""Decoded images on disk, mapped into memory, so that a dataset need not fit there."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from ganprior.files.atomic import atomic_path
from ganprior.runtime.seeds import derive_seed
from lightning_modules.cache_folder import cache_folder

CHUNK = 256
# Raised whenever the same files would decode to other values.
VERSION = 3

Decode = Callable[[Path], Sequence[np.ndarray]]


def decode_once(
    paths: Sequence[Path], decode: Decode, identity: object, others: Sequence[Path] = ()
) -> np.ndarray:
    """The images of all `paths`, stacked. Adding, removing or editing a file rebuilds the cache.

    Args:
        decode: Gives a file's arrays, all of one shape. Among floats, bytes are put on [0, 1].
        identity: Names the folder and the way it is decoded. One cache is kept for each.
        others: Further files that the result depends on.
    """
    folder = cache_folder(identity)
    stamps = [
        (str(path), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in (*paths, *others)
    ]
    cache = folder / f"{derive_seed(VERSION, len(paths), stamps):016x}.npy"
    with FileLock(folder / "lock"):  # Every rank asks; the first one builds.
        if not cache.exists():
            for stale in folder.glob("*.npy"):
                stale.unlink()
            with atomic_path(cache) as scratch:
                _write(scratch, paths, decode, np.dtype(np.uint8))
        return np.load(cache, mmap_mode="r")


def in_type(image: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Among floats, bytes become floats on [0, 1]."""
    return image if image.dtype == dtype else image.astype(dtype) / 255


def _write(target: Path, paths: Sequence[Path], decode: Decode, dtype: np.dtype) -> None:
    """Stored as `dtype`. The first image of a wider type starts the file again, in that type."""
    with target.open("wb") as file, closing(_decoded(paths, decode)) as images:
        for count, image in enumerate(images, 1):
            if image.dtype.itemsize > dtype.itemsize:
                break
            if count == 1:
                _write_header(file, dtype, (0, *image.shape))
            file.write(in_type(image, dtype).tobytes())
        else:
            file.seek(0)
            _write_header(file, dtype, (count, *image.shape))
            return
    _write(target, paths, decode, image.dtype)


def _write_header(file: BinaryIO, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """NumPy pads it, so that its length does not depend on the first axis."""
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def _decoded(paths: Sequence[Path], decode: Decode) -> Generator[np.ndarray]:
    progress = tqdm(total=len(paths), desc="Decoding", unit="file", disable=None)
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress:
        for start in range(0, len(paths), CHUNK):
            for images in pool.map(decode, paths[start : start + CHUNK]):
                yield from images
                progress.update()
