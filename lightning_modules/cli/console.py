"""The terminal: whatever a name holds and whatever the encoding, a message arrives as text."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from threading import RLock

from tqdm import tqdm

from ganprior.errors import printable


@contextmanager
def console() -> Iterator[None]:
    """Show the package's log, and fail if what was printed cannot be written."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr already does.
    log = logging.getLogger("lightning_modules")
    log.setLevel(logging.INFO)
    log.handlers = [_AboveProgressBars()]
    # It warns at length about a home folder that cannot be written, and then does without.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    logging.raiseExceptions = False  # On a full disk, each line of W&B's log would be a traceback.
    tqdm.set_lock(RLock())  # Its own lock starts a helper process, which outlives a killed rank.
    try:
        yield
    finally:
        _flush_output()


def show_error(error: Exception) -> None:
    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    print("error:", _one_line(message), file=sys.stderr)


def _one_line(error: str) -> str:
    """A line break in an error is never ours, so it belongs to a name."""
    return printable(error).replace("\n", r"\n")


def _flush_output() -> None:
    try:
        print(end="", flush=True)
    except OSError as error:
        # Python would try again as it exits, and complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        error.filename = "standard output"
        raise


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        as_text = _one_line if record.levelno >= logging.ERROR else printable
        tqdm.write(as_text(record.getMessage()), file=sys.stderr)
