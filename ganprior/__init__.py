"""Recover images from incomplete or distorted measurements, with a trained GAN as the prior."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, so that `--help` needs no PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
