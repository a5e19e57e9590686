"""`reconstructions/`: each batch's estimates, measurements and true images, as NumPy arrays."""

import re
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor

from ganprior.files.atomic import atomic_path
from ganprior.runtime.seeds import derive_seed
from lightning_modules.evaluation.tasks import Task

RECONSTRUCTIONS = "reconstructions"
# With a suffix, well within the 255 bytes that file systems allow.
LONGEST_NAME = 100


def batch_path(task: Task, solver: str, seed: int, first_row: int) -> Path:
    names = task.prior, f"{task.problem} {task.setting}", solver
    return Path(RECONSTRUCTIONS, *map(_folder_name, names), f"seed-{seed}", f"{first_row:06d}.npz")


def save_batch(path: Path, job: str, image_ids: list[str], **arrays: Tensor) -> None:
    """`job` names what the batch was computed from."""
    plain = {name: x.numpy(force=True) for name, x in arrays.items()}
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, job=job, image_id=image_ids, **plain)


def load_estimates(path: Path, job: str) -> Tensor | None:
    """None if the file is missing, damaged, or of another job."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return torch.from_numpy(arrays["estimate"]) if arrays["job"] == job else None
    except BadZipFile, EOFError, FileNotFoundError, KeyError, ValueError:
        return None


def _folder_name(text: str) -> str:
    """Texts that differ get folders that differ, even where a file system ignores case."""
    if re.fullmatch(r"[a-z0-9]([a-z0-9=. -]*[a-z0-9])?", text) and len(text) <= LONGEST_NAME:
        return text.replace(" ", "_")
    plain = re.sub(r"[^a-z0-9=-]+", "_", text.lower()).strip("_-")[-LONGEST_NAME:]
    return f"{plain}+{derive_seed(text) % 16**8:08x}"
