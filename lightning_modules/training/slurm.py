"""Requeueing a SLURM job, which then resumes as any stopped run does."""

import logging
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from lightning.fabric.plugins.environments import SLURMEnvironment

from lightning_modules.stopping import handled_by

log = logging.getLogger(__name__)


@contextmanager
def requeue_on_signal() -> Iterator[None]:
    """Under SLURM, SIGUSR1 requeues the job.

    This takes the place of Lightning's handler, which is absent between stages, and which saves a
    checkpoint in the middle of a step.
    """
    with handled_by(_requeue, [signal.SIGUSR1] if SLURMEnvironment.detect() else []):
        yield


def _requeue(*_: object) -> None:
    if os.environ["SLURM_PROCID"] != "0":
        return
    job = os.environ["SLURM_JOB_ID"]
    if array := os.getenv("SLURM_ARRAY_JOB_ID"):  # One task's own id names the whole array.
        job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        subprocess.run(["scontrol", "requeue", job], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning(f"Job {job} could not be requeued, so it goes on: {error}")
