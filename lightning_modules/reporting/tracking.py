"""Starting and finishing a Weights & Biases run. wandb is imported only when one starts."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning.pytorch.loggers import Logger, WandbLogger
from PIL import Image

from ganprior.errors import first_line
from lightning_modules.settings import WandbSettings

if TYPE_CHECKING:
    from wandb import Run

log = logging.getLogger(__name__)


def logged_in() -> bool:
    """Whether there are credentials. It neither prompts nor contacts the server."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb.login(prompt=False, verify=False)


@contextmanager
def wandb_run(
    settings: WandbSettings,
    out: Path,
    job_type: str,
    config: dict[str, Any],
    datasets: Sequence[str],
) -> Iterator["Run | None"]:
    """A run that is finished on the way out, or None if W&B is disabled."""
    mode: Any = os.environ.get("WANDB_MODE", "auto") if settings.mode == "auto" else settings.mode
    if mode == "disabled":
        yield None
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    def start(mode: Any) -> "Run":
        return wandb.init(
            settings.entity,
            settings.project,
            dir=out,
            name=out.resolve().name,
            job_type=job_type,
            config=config,
            mode=mode,
            settings=wandb.Settings(console="off"),
        )

    try:
        run = start(mode if mode != "auto" else "online" if logged_in() else "offline")
    except wandb.Error as error:
        log.warning(f"W&B refused the run, so it is kept offline: {first_line(error)}")
        run = start("offline")
    with run:
        if run.offline:
            log.info(f"W&B is offline. To upload this run: wandb sync {Path(run.dir).parent}")
        else:
            log.info(f"W&B run: {run.url}")
        yield run


def log_picture(logger: Logger, name: str, picture: Image.Image, step: int) -> None:
    if isinstance(logger, WandbLogger):
        logger.log_image(name, [picture], step)
