"""Results on disk that can be computed again, and are if their file is damaged."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from ganprior.files.atomic import write_atomically

CHECKSUM_BYTES = 32


def stored(path: Path, compute: Callable[[], bytes]) -> bytes:
    """What `compute` gave for this path."""
    if (content := read_checked(path)) is None:
        write_checked(path, content := compute())
    return content


def read_checked(path: Path) -> bytes | None:
    """None if the file is missing or damaged."""
    held = path.read_bytes() if path.exists() else b""
    checksum, content = held[:CHECKSUM_BYTES], held[CHECKSUM_BYTES:]
    return content if checksum == hashlib.sha256(content).digest() else None


def write_checked(path: Path, content: bytes) -> None:
    """The file holds the SHA-256 of the content, and then the content."""
    write_atomically(path, hashlib.sha256(content).digest() + content)
