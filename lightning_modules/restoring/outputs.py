"""What `restore` writes. A file is replaced only by a newer result for the same input."""

import os
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ganprior.files.arrays import split_name
from ganprior.files.images import read_note, suffix_for, write_pages
from ganprior.files.page import Page
from ganprior.restoring.frame import Frame
from ganprior.runtime.seeds import derive_seed
from lightning_modules.reporting.pictures import grid

SHEET_ROWS = 100
SHEET_SIDE = 128
LONGEST_NAME = 255  # In bytes, on the usual file systems.


class Outputs:
    """Image files in `folder`. Each notes its origin, so that a later run knows it as its own."""

    def __init__(self, folder: Path, problem: str, inputs: Iterable[Path]) -> None:
        self.folder, self.problem = folder, problem
        self.inputs = {path.resolve() for path in inputs}
        self.sheet: list[Tensor] = []

    def write(self, source: Path, tag: str, pages: Sequence[Page]) -> Path:
        """Under the source's stem, followed by `tag`."""
        return self._save(split_name(source)[0].stem, tag, pages, os.fspath(source.resolve()))

    def add_to_sheet(self, images: Iterable[Tensor]) -> None:
        if len(self.sheet) < SHEET_ROWS:
            cells = (Frame((x.shape[1], x.shape[2]), SHEET_SIDE).place(x[None]) for x in images)
            self.sheet.append(torch.cat([cell.expand(1, 3, -1, -1) for cell in cells]))

    def write_sheet(self) -> Path:
        return self._save("sheet", "", [Page(np.asarray(grid(self.sheet)))], "the sheet")

    def _save(self, stem: str, tag: str, pages: Sequence[Page], source: str) -> Path:
        origin, suffix = f"{derive_seed(self.problem, source, stem + tag):016x}", suffix_for(pages)
        endings = (f"{tag}-{n}{suffix}" if n > 1 else tag + suffix for n in count(1))
        paths = (self.folder / _name_that_fits(stem, ending) for ending in endings)
        path = next(path for path in paths if self._is_free(path, origin))
        write_pages(path, pages, origin)
        return path

    def _is_free(self, path: Path, origin: str) -> bool:
        replaceable = not os.path.lexists(path) or read_note(path) == origin
        return replaceable and path.resolve() not in self.inputs


def _name_that_fits(stem: str, ending: str) -> str:
    while len(os.fsencode(stem + ending)) > LONGEST_NAME:
        stem = stem[:-1]
    return stem + ending
