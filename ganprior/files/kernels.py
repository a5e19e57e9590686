"""Blur kernels, from array files or grey images."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ganprior.errors import InputError
from ganprior.files import arrays, images
from ganprior.files.page import to_channels

# A kernel's longest side. A larger file is more likely a photograph given by mistake.
LARGEST_KERNEL = 255


def read_kernel(path: Path) -> Tensor:
    """(h, w), with odd sides and a sum of 1."""
    if arrays.split_name(path)[0].suffix.lower() in arrays.SUFFIXES:
        taps = arrays.read_array(path, (2,), LARGEST_KERNEL**2)
    else:
        page = images.read_single_page(path, LARGEST_KERNEL**2)
        grey = to_channels(page.colours.astype(np.float32), 1) * page.opacity
        taps = torch.from_numpy(grey[..., 0])
    if max(taps.shape) > LARGEST_KERNEL or not 0 < taps.sum() < torch.inf:
        raise InputError(
            f"the kernel {path} needs a positive sum, and sides up to {LARGEST_KERNEL}"
        )
    # An even side gets a zero at its end, so that its centre is at side // 2.
    return pad(taps / taps.sum(), (0, 1 - taps.shape[1] % 2, 0, 1 - taps.shape[0] % 2))


def read_kernels(path: Path) -> list[Tensor]:
    """A file's kernel, or those of all the files in a folder, in the order of their names."""
    if not path.is_dir():
        return [read_kernel(path)]
    if not (files := images.list_files(path, images.SUFFIXES | frozenset(arrays.SUFFIXES))[0]):
        raise InputError(f"the folder {path} holds no kernels")
    return list(map(read_kernel, files))
