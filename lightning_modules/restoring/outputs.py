"""What `restore` writes. A file is replaced only by a newer result for the same input."""

import os
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from ganprior.atomic import atomic_path
from ganprior.restoring.frame import Frame
from ganprior.seeds import derive_seed
from lightning_modules.reporting.pictures import grid, to_picture

ORIGIN = "ganprior"
SHEET_ROWS = 100
SHEET_SIDE = 128


class Outputs:
    """PNG files in `folder`. Each notes its origin, so that a later run knows it as its own."""

    def __init__(self, folder: Path, problem: str, inputs: Iterable[Path]) -> None:
        self.folder, self.problem = folder, problem
        self.inputs = {path.resolve() for path in inputs}
        self.sheet: list[Tensor] = []

    def write(self, source: Path, stem: str, x: Tensor) -> Path:
        return self._save(stem, to_picture(x), os.fspath(source.resolve()))

    def add_to_sheet(self, images: Iterable[Tensor]) -> None:
        if len(self.sheet) < SHEET_ROWS:
            cells = (Frame((x.shape[1], x.shape[2]), SHEET_SIDE).place(x[None]) for x in images)
            self.sheet.append(torch.cat([cell.expand(1, 3, -1, -1) for cell in cells]))

    def write_sheet(self) -> Path:
        return self._save("sheet", grid(self.sheet), "the sheet")

    def _save(self, stem: str, picture: Image.Image, source: str) -> Path:
        origin, notes = f"{derive_seed(self.problem, source, stem):016x}", PngInfo()
        notes.add_text(ORIGIN, origin)
        names = (self.folder / (f"{stem}-{n}.png" if n > 1 else f"{stem}.png") for n in count(1))
        path = next(path for path in names if self._is_free(path, origin))
        with atomic_path(path) as scratch:
            picture.save(scratch, "PNG", pnginfo=notes)
        return path

    def _is_free(self, path: Path, origin: str) -> bool:
        replaceable = not os.path.lexists(path) or origin_of(path) == origin
        return replaceable and path.resolve() not in self.inputs


def origin_of(path: Path) -> str | None:
    """What a result of `restore` notes of its input, or None for any other file."""
    try:
        with Image.open(path) as file:
            return file.info.get(ORIGIN)
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
