"""Where decoded images and learned weights are kept between runs."""

import atexit
import logging
import os
import shutil
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from ganprior.runtime.seeds import derive_seed

log = logging.getLogger(__name__)


def cache_folder(identity: object) -> Path:
    """An existing folder, the same one for the same `identity`."""
    folder = Path(
        os.environ.get("GANPRIOR_CACHE") or _default_root(), f"{derive_seed(identity):016x}"
    )
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _default_root() -> Path:
    """The user's cache. Containers and clusters often have no home folder that can be written."""
    root = user_cache_path("ganprior")
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError:
        log.warning(f"{root} cannot be written; set GANPRIOR_CACHE to keep a cache between runs")
        root = Path(tempfile.mkdtemp(prefix="ganprior-"))
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        os.environ["GANPRIOR_CACHE"] = str(root)  # For later calls, and the ranks that we start.
    return root
