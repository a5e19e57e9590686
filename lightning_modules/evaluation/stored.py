"""Results on disk that can be computed again, and are if their file is damaged."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from ganprior.files.atomic import write_atomically

CHECKSUM_BYTES = 32


def stored(path: Path, compute: Callable[[], bytes]) -> bytes:
    """What `compute` gave for this path. The file holds its SHA-256, and then the bytes."""
    held = path.read_bytes() if path.exists() else b""
    checksum, content = held[:CHECKSUM_BYTES], held[CHECKSUM_BYTES:]
    if checksum != hashlib.sha256(content).digest():
        content = compute()
        write_atomically(path, hashlib.sha256(content).digest() + content)
    return content
