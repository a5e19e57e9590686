"""Independent random streams that leave PyTorch's global generator alone."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive_seed(*key: object) -> int:
    """A 63-bit number fixed by `key`, the same in every process.

    Users' data splits and caches follow it too, so it must never change.
    """
    digest = hashlib.blake2b(repr(key).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def stream(*key: object) -> torch.Generator:
    """A generator fixed by `key`. It is on the CPU, so every device gets the same draws."""
    return torch.Generator().manual_seed(derive_seed(*key))


@contextmanager
def seeded_weights(*key: object) -> Iterator[None]:
    """Networks draw their initial weights from the global generator: fix it, then restore it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*key))
        yield
