"""Importing PyTorch and Lightning quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """Imports make a million objects that never die. Scanning them would cost a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
