"""The jobs that a run's folder keeps, each under the fingerprint of what it depends on."""

import shutil
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from lightning_modules.evaluation.stored import read_checked, write_checked
from lightning_modules.run_folder import UNFINISHED

FINISHED = "finished"


class Store:
    """New jobs go to `unfinished/`. Those of a run that reaches its end move to `finished/`."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.needed: set[str] = set()

    def load(self, name: str) -> Any:
        """The record of that name, or None."""
        for folder in UNFINISHED, FINISHED:
            if (content := read_checked(self.out / folder / name)) is not None:
                return torch.load(BytesIO(content), weights_only=True)
        return None

    def save(self, name: str, record: Any) -> None:
        torch.save(record, buffer := BytesIO())
        write_checked(self.out / UNFINISHED / name, buffer.getvalue())

    def finish(self) -> None:
        """Keep the `needed` jobs, and drop those that an earlier attempt left."""
        (self.out / FINISHED).mkdir(exist_ok=True)
        for path in list((self.out / UNFINISHED).iterdir()):
            if path.name in self.needed:
                path.replace(self.out / FINISHED / path.name)
        shutil.rmtree(self.out / UNFINISHED)
