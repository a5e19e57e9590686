"""MNIST, through torchvision or from the bundled sample."""

from functools import cached_property
from importlib.resources import files

import numpy as np
from PIL import Image

from ganprior.errors import InputError, first_line
from lightning_modules.data.image_data import DEFAULT_FOLDER, ImageData, Split

# The last training digits are set aside for validation.
VALIDATION_DIGITS = 5000


class MnistData(ImageData):
    """Digits. An id is the digit's position in the official training or test file."""

    own_shape = 1, 28, 28

    def training_images(self) -> np.ndarray:
        return self._resized(self._official_training[:-VALIDATION_DIGITS])

    def first_images(self, split: Split, count: int) -> tuple[np.ndarray, list[str]]:
        with (files("ganprior_data") / "mnist-sample.npz").open("rb") as file:
            sample = dict(np.load(file))
        if self.folder is None and count <= len(sample[split]):
            digits, first = sample[split], int(sample[f"first_{split}_id"])
        elif split == "test":
            digits, first = self._read(train=False), 0
        else:
            first = len(self._official_training[:-VALIDATION_DIGITS])
            digits = self._official_training[first:]
        digits = digits[:count]
        return self._resized(digits), [str(first + offset) for offset in range(len(digits))]

    @cached_property
    def _official_training(self) -> np.ndarray:
        return self._read(train=True)

    def _read(self, train: bool) -> np.ndarray:
        from torchvision.datasets import MNIST  # Slow to import, and the sample does without it.

        folder = self.folder or DEFAULT_FOLDER
        try:
            return MNIST(folder, train, download=self.folder is None).data.numpy()
        except (AssertionError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"cannot read MNIST: put its four unpacked -ubyte files in {folder / 'MNIST/raw'} "
                f"({first_line(error).split('. ')[0]})"
            ) from error

    def _resized(self, digits: np.ndarray) -> np.ndarray:
        channels, height, width = self.image_shape
        if channels != 1:
            raise InputError(f"MNIST is grey, but the generator's images have {channels} channels")
        if digits.shape[1:] != (height, width):
            digits = np.array(
                [
                    Image.fromarray(digit).resize((width, height), Image.Resampling.BILINEAR)
                    for digit in digits
                ]
            )
        return digits[:, None]
