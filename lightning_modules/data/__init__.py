"""DataModules: MNIST, CelebA, and any folder of images."""

from lightning_modules.data.celeba import CelebaData
from lightning_modules.data.folder import FolderData
from lightning_modules.data.image_data import HeldOut, ImageData
from lightning_modules.data.mnist import MnistData
from lightning_modules.data.phased import PhasedMnistData
from lightning_modules.data.photos import PhotoData

DATASETS: dict[str, type[ImageData]] = {
    "mnist": MnistData,
    "mnist-phase": PhasedMnistData,
    "celeba": CelebaData,
    "folder": FolderData,
    "photos": PhotoData,
}

__all__ = ["DATASETS", "CelebaData", "FolderData", "HeldOut", "ImageData", "MnistData", "PhotoData"]
