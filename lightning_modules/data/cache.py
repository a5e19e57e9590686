"""Decoded images on disk, mapped into memory, so that a dataset need not fit there."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from ganprior.atomic import atomic_path
from ganprior.seeds import derive_seed
from lightning_modules.cache_folder import cache_folder

CHUNK = 256


def decode_once(
    paths: Sequence[Path], decode: Callable[[Path], np.ndarray], identity: object
) -> np.ndarray:
    """All of `paths`, decoded and stacked. Adding, removing or editing a file rebuilds the cache.

    Args:
        identity: Names the folder and the way it is decoded. One cache is kept for each.
    """
    folder = cache_folder(identity)
    stamps = [(str(path), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]
    cache = folder / f"{derive_seed(stamps):016x}.npy"
    with FileLock(folder / "lock"):  # Every rank asks; the first one builds.
        if not cache.exists():
            for stale in folder.glob("*.npy"):
                stale.unlink()
            with atomic_path(cache) as scratch:
                _write(scratch, paths, decode)
        return np.load(cache, mmap_mode="r")


def _write(target: Path, paths: Sequence[Path], decode: Callable[[Path], np.ndarray]) -> None:
    shape = len(paths), *decode(paths[0]).shape
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    progress = tqdm(total=len(paths), desc="Decoding", unit="image", disable=None)
    with target.open("wb") as file, ThreadPoolExecutor(os.cpu_count()) as pool, progress:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(paths), CHUNK):
            for image in pool.map(decode, paths[start : start + CHUNK]):
                file.write(image.tobytes())
                progress.update()
