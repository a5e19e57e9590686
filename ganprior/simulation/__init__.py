"""The named problems: how each is simulated, and how it is read from a user's files."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, so that the table needs no PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
