"""Importing PyTorch and Lightning quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from lightning_modules.stopping import stopping_at_once


@contextmanager
def uncollected() -> Iterator[None]:
    """Imports make a million objects that never die. Scanning them would cost a second."""
    gc.disable()
    try:
        with stopping_at_once():
            yield
    finally:
        gc.freeze()
        gc.enable()
