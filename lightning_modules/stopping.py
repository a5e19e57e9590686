"""Ctrl-C and SIGTERM as one exception, so that either unwinds the stack and cleans up."""

import _thread
import atexit
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Timer
from types import FrameType
from typing import Any, NoReturn

SIGNALS = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM"}


class Stopped(BaseException):
    """Not a KeyboardInterrupt, which Lightning would turn into exit status 1."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)

    def report(self) -> int:
        """Say why the command ends, and return the exit status that shells use for that."""
        if os.environ.get("LOCAL_RANK", "0") == "0":  # One line, however many ranks there are.
            message = f"error: stopped by {SIGNALS[self.signal]} before the end"
            print(message, file=sys.stderr, flush=True)
        return 128 + self.signal


@contextmanager
def stoppable() -> Iterator[None]:
    """Inside, either signal raises `Stopped`."""
    earlier_hook = sys.unraisablehook

    def raise_again(unraisable: Any) -> None:
        """Python drops an exception that a finaliser raises, so try again a moment later."""
        if isinstance(unraisable.exc_value, Stopped):
            Timer(0.1, _thread.interrupt_main, [unraisable.exc_value.signal]).start()
        else:
            earlier_hook(unraisable)

    sys.unraisablehook = raise_again
    try:
        with handled_by(_raise):
            yield
    finally:
        sys.unraisablehook = earlier_hook
        # Other exit handlers run after this one, and a late Ctrl-C would give them a traceback.
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)


def _raise(number: int, frame: FrameType | None) -> NoReturn:
    raise Stopped(number)


@contextmanager
def handled_by(
    handler: Callable[[int, FrameType | None], None], signals: Iterable[signal.Signals] = SIGNALS
) -> Iterator[None]:
    earlier = {number: signal.signal(number, handler) for number in signals}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)
