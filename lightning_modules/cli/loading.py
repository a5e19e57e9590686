"""Importing PyTorch and Lightning quickly."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lightning_modules.stopping import Stopped, handled_by


@contextmanager
def uncollected() -> Iterator[None]:
    """Imports make a million objects that never die. Scanning them would cost a second."""
    gc.disable()
    try:
        # Imports leave nothing to clean up, and an exception can abort a compiled one.
        with handled_by(lambda number, _: os._exit(Stopped(number).report())):
            yield
    finally:
        gc.freeze()
        gc.enable()
        if "triton" in sys.modules:  # As Python exits, it would list its frozen objects as leaks.
            atexit.register(gc.unfreeze)
