"""Forward models: images → measurements."""

from ganprior.operators.function import Function
from ganprior.operators.matrix import Matrix
from ganprior.operators.operator import Operator
from ganprior.operators.pixels import Downsample, Identity, Mask

__all__ = ["Downsample", "Function", "Identity", "Mask", "Matrix", "Operator"]
