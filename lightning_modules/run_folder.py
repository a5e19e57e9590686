"""A run's folder: its config.yaml, its lock, and the checks that keep earlier work safe."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import yaml
from filelock import FileLock, Timeout
from lightning import Trainer

from ganprior.errors import InputError
from ganprior.priors.sources import file_of
from lightning_modules.ranks import decided_by_first_rank, failing_together

CONFIG = "config.yaml"
SIGNATURE = "# Written by ganprior."
UNFINISHED = "unfinished"
LOCK = ".lock"
PRODUCTS = "results.csv", "prior.safetensors", "last.ckpt", UNFINISHED
# These change where and how fast a run goes, but not what it gives.
INCIDENTAL = "out", "trainer", "wandb"


def signed(config: str, *priors: str | None) -> str:
    """The text of config.yaml. A prior's path does not say which weights it held, so this does."""
    paths = (file_of(prior) for prior in priors if prior)
    digests = (hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path)
    return SIGNATURE + "".join(f" Prior SHA-256: {digest}" for digest in digests) + f"\n{config}"


def read_config(folder: Path) -> tuple[str, dict]:
    """The signature and the settings in config.yaml. Both are empty if there is no such file."""
    if not (path := folder / CONFIG).exists():
        return "", {}
    if not (text := path.read_text("utf-8", errors="replace")).startswith(SIGNATURE):
        raise InputError(
            f"{folder} holds a {CONFIG} that ganprior did not write; choose another --out"
        )
    try:
        return split_config(text)
    except (TypeError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} is damaged; mend it or delete it") from error


def split_config(signed_config: str) -> tuple[str, dict]:
    """The signature and the settings."""
    return signed_config.partition("\n")[0], dict(yaml.safe_load(signed_config))


def essence(signature: str, settings: dict) -> tuple[str, dict]:
    """What decides a run's results: the priors' weights, and most settings."""
    return signature, {k: v for k, v in settings.items() if k not in INCIDENTAL}


def numbered(folder: Path) -> Iterator[Path]:
    """`folder`, and then the same name with each number."""
    return (folder if n == 1 else folder.with_name(f"{folder.name}-{n}") for n in count(1))


@contextmanager
def claimed(
    folders: Iterable[Path], check: Callable[[Path], None], trainer: Trainer
) -> Iterator[Path]:
    """The first of `folders` that no other run is using and that passes `check`, on every rank.

    The first rank holds it for the whole run. If none will do, the last one's error is raised.

    Args:
        check: Raises an `InputError` if what the folder holds forbids this run.
    """

    def claim() -> Path:
        for folder in folders:
            try:
                with ExitStack() as attempt:
                    attempt.enter_context(_locked(folder))
                    check(folder)
                    held.push(attempt.pop_all())
                    return folder
            except InputError as error:
                refusal = error
        raise refusal

    with ExitStack() as held, failing_together():
        yield decided_by_first_rank(trainer, claim)


def require_free(folder: Path, config: str) -> None:
    products = [name for name in PRODUCTS if (folder / name).exists()]
    if essence(*read_config(folder)) != essence(*split_config(config)) and products:
        raise InputError(
            f"{folder} holds {products[0]} of a run with other settings or weights; "
            "choose another --out"
        )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system releases the lock of a killed run. A run that wrote nothing leaves no folder."""
    created = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout as error:
        raise InputError(
            f"{folder} is in use by another run; wait for it, or choose another --out"
        ) from error
    try:
        yield
    finally:
        with lock, suppress(OSError):  # On Windows, it is the release that removes the file.
            (folder / LOCK).unlink()
        with suppress(OSError):
            for each in created:
                each.rmdir()
