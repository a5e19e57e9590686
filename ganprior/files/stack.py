"""Reading a NumPy array of images as a file of pages."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ganprior.files.page import Page

SUFFIX = ".npy"


def read(path: Path, check_pixels: Callable[[int], None]) -> list[Page]:
    """(H, W), (H, W, 3) or (N, H, W); or N images with 1 or 3 channels, first or last."""
    stack: np.ndarray = np.lib.format.open_memmap(path, mode="r")
    shape = stack.shape
    if stack.ndim == 2 or (stack.ndim == 3 and shape[2] in (1, 3)):
        stack = stack[None]
    if stack.ndim == 3:
        stack = stack[..., None]
    elif stack.ndim == 4 and stack.shape[3] not in (1, 3):
        stack = np.moveaxis(stack, 1, 3)
    if stack.ndim != 4 or stack.shape[3] not in (1, 3) or not stack.size:
        raise ValueError(f"it is {shape}, and not grey or RGB images, such as (N, H, W)")
    if stack.dtype.kind not in "iuf":
        raise ValueError(f"its values are {stack.dtype}, and not real numbers")
    check_pixels(stack[..., 0].size)
    return [Page(image) for image in np.array(stack, stack.dtype.newbyteorder("="), order="C")]
