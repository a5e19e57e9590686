"""The processes of one run: starting them, deciding for all of them, and ending them together."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from subprocess import Popen, TimeoutExpired
from threading import Thread
from typing import Any

import torch
from lightning import Trainer
from torch.distributed import DistError

from ganprior.errors import InputError

# Seconds for a rank to clean up. One that takes longer is blocked, waiting for the others.
GRACE = 2

# The ranks that this process started. Lightning watches this very list, and kills this process
# with SIGKILL if one of them fails.
_children: list[Popen] = []


def decided_by_first_rank[T](trainer: Trainer, decide: Callable[[], T]) -> T:
    """Only the first rank calls `decide`. Every rank gets its value, or its error.

    Unless torchrun or SLURM has started the other ranks, they start here, after the decision.
    """
    strategy: Any = trainer.strategy
    if trainer.world_size == 1:
        return decide()
    verdict: T | Exception | None = None
    try:
        verdict = decide() if trainer.is_global_zero else None
    except (InputError, OSError) as error:
        if not strategy.cluster_environment.creates_processes_externally:
            raise
        verdict = error
    strategy.launcher.launch(_remember_children, strategy.launcher)
    interruptibly(trainer, strategy.setup_environment)
    shared = interruptibly(trainer, lambda: strategy.broadcast(verdict))
    if isinstance(shared, Exception):
        raise shared
    return shared


def interruptibly[T](trainer: Trainer, wait: Callable[[], T]) -> T:
    """Call `wait` in a thread, since Python sees no signal while PyTorch waits for other ranks."""

    def on_own_device() -> None:
        try:
            with torch.accelerator.device_index(trainer.strategy.root_device.index):
                outcome.set_result(wait())
        except Exception as error:
            outcome.set_exception(error)

    # An executor's thread would hold up the exit, and a ThreadPool starts a helper process.
    outcome: Future[T] = Future()
    Thread(target=on_own_device, daemon=True).start()
    return outcome.result()


@contextmanager
def failing_together() -> Iterator[None]:
    """A failure leaves no rank running, and the loss of another rank is one line."""
    try:
        yield
    except BaseException as error:
        stop_children()
        # Gloo's errors have no class of their own.
        if isinstance(error, DistError) or (type(error) is RuntimeError and "gloo/" in str(error)):
            raise InputError("another process of this run has stopped") from error
        raise


def stop_children() -> None:
    children = _children.copy()
    _children.clear()  # So that Lightning does not take their end for a failure.
    for child in children:
        child.terminate()
    for child in children:
        with suppress(TimeoutExpired):
            child.wait(GRACE)
        child.kill()
        child.wait()


def _remember_children(launcher: Any) -> None:
    global _children
    _children = launcher.procs
