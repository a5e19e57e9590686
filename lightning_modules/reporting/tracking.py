"""Starting and finishing a Weights & Biases run. wandb is imported only when one starts."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from lightning.pytorch.loggers import Logger, WandbLogger
from PIL import Image

from ganprior.errors import first_line, printable
from lightning_modules.reporting.privacy import anonymous_config, may_show
from lightning_modules.settings import WandbSettings

if TYPE_CHECKING:
    from wandb import Run

log = logging.getLogger(__name__)

# Left alone, wandb describes the machine, the command line, the code and its environment.
NOTHING_ABOUT_THE_MACHINE: dict[str, Any] = {
    "console": "off",
    "host": "",
    "docker": "",
    "program": "ganprior",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "sagemaker_disable": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


@cache
def _scratch() -> TemporaryDirectory:
    """A folder that lasts as long as the process."""
    return TemporaryDirectory(prefix="ganprior-", ignore_cleanup_errors=True)


def _quieten_wandb() -> None:
    # wandb's service keeps its log there. In a home that cannot be written, it would print it.
    os.environ.setdefault("WANDB_CACHE_DIR", _scratch().name)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")


def logged_in() -> bool:
    """Whether there are credentials. It neither prompts nor contacts the server."""
    _quieten_wandb()
    import wandb

    return wandb.login(prompt=False, verify=False)


@contextmanager
def wandb_run(
    settings: WandbSettings,
    out: Path,
    job_type: str,
    config: dict[str, Any],
    datasets: Sequence[str],
) -> Iterator[Run | None]:
    """A run that is finished on the way out, or None if W&B is disabled.

    Args:
        datasets: The names of those that the run reads. They decide whether pictures are sent.
    """
    mode: Any = os.environ.get("WANDB_MODE", "auto") if settings.mode == "auto" else settings.mode
    if mode != "disabled" and re.search(r"[\udc80-\udcff]", str(out.resolve())):
        log.warning(f"W&B keeps no run, since it cannot use a path that is not UTF-8: {out}")
        mode = "disabled"
    if mode == "disabled":
        yield None
        return
    _quieten_wandb()
    import wandb

    def start(mode: Any) -> Run:
        return wandb.init(
            settings.entity,
            settings.project,
            dir=out.resolve(),  # W&B's service may have started in another folder.
            name=printable(out.resolve().name) if settings.images else None,
            job_type=job_type,
            config=anonymous_config(config) | {"wandb": asdict(settings), "datasets": datasets},
            mode=mode,
            settings=wandb.Settings(**NOTHING_ABOUT_THE_MACHINE),
        )

    try:
        run = start(mode if mode != "auto" else "online" if logged_in() else "offline")
    except wandb.Error as error:
        log.warning(f"W&B refused the run, so it is kept offline: {first_line(error)}")
        run = start("offline")
    exit_code = 1
    try:  # `with run` would print a traceback for every error.
        # A link to the service's log, which lies outside the run's folder.
        Path(run.settings.log_dir, "debug-core.log").unlink(missing_ok=True)
        if run.offline:
            log.info(f"W&B is offline. To upload this run: wandb sync {Path(run.dir).parent}")
        else:
            log.info(f"W&B run: {run.url}")
        yield run
        exit_code = 0
    finally:
        run.finish(exit_code)


def permission(run: Run) -> tuple[list[str], bool]:
    """The run's datasets, and whether the user lets their own images go."""
    return run.config["datasets"], run.config["wandb"]["images"]


def log_picture(logger: Logger, name: str, picture: Image.Image, step: int) -> None:
    if isinstance(logger, WandbLogger) and may_show(*permission(logger.experiment)):
        logger.log_image(name, [picture], step)
