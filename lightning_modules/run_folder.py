"""A run's folder: its config.yaml, and the checks that keep earlier work from being overwritten."""

import hashlib
from itertools import count
from pathlib import Path

import yaml

from ganprior.errors import InputError
from ganprior.priors.file import locate_prior

CONFIG = "config.yaml"
SIGNATURE = "# Written by ganprior."
UNFINISHED = "unfinished"
PRODUCTS = "results.csv", "prior.safetensors", "last.ckpt", UNFINISHED
# These change where and how fast a run goes, but not what it gives.
INCIDENTAL = "out", "trainer", "wandb"


def signed(config: str, *priors: str | None) -> str:
    """The text of config.yaml. A prior's path does not say which weights it held, so this does."""
    digests = (hashlib.sha256(locate_prior(p).read_bytes()).hexdigest() for p in priors if p)
    return SIGNATURE + "".join(f" Prior SHA-256: {digest}" for digest in digests) + f"\n{config}"


def require_free(folder: Path, config: str) -> None:
    if obstacle := _obstacle(folder, config):
        raise InputError(f"{folder} holds {obstacle}; choose another --out")


def first_free(folder: Path, config: str) -> Path:
    """`folder`, or else the same name with a number."""
    numbered = (folder if n == 1 else folder.with_name(f"{folder.name}-{n}") for n in count(1))
    return next(each for each in numbered if not _obstacle(each, config))


def _obstacle(folder: Path, config: str) -> str | None:
    stored = (folder / CONFIG).read_bytes() if (folder / CONFIG).exists() else None
    if stored is not None and not stored.startswith(SIGNATURE.encode()):
        return f"a {CONFIG} that ganprior did not write"
    products = [name for name in PRODUCTS if (folder / name).exists()]
    if products and (stored is None or _essence(stored) != _essence(config.encode())):
        return f"{products[0]} of a run with other settings or weights"
    return None


def _essence(config: bytes) -> tuple[bytes, dict]:
    settings = yaml.safe_load(config) or {}
    return config.splitlines()[0], {k: v for k, v in settings.items() if k not in INCIDENTAL}
