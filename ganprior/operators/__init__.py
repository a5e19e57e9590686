"""Forward models: images → measurements."""

from ganprior.operators.blocks import Blocks
from ganprior.operators.blurring import BlindBlur, blind_blur, blur
from ganprior.operators.fourier import Fourier, FourierMagnitude
from ganprior.operators.implicit import Linear
from ganprior.operators.jpeg import Jpeg
from ganprior.operators.matrix import Magnitude, Matrix, Modulo, Sigmoid, Sinusoid
from ganprior.operators.mixing import blind_grey, blind_mixture, grey, mixture
from ganprior.operators.operator import Function, Operator
from ganprior.operators.parametric import LinearParametric, Parametric
from ganprior.operators.pixels import Downsample, Identity, Mask
from ganprior.operators.quantisers import Binarise, BlindBinarise, Quantise, Quantiser
from ganprior.operators.radon import Radon
from ganprior.operators.weighted import Weighted

__all__ = [
    "Binarise",
    "BlindBinarise",
    "BlindBlur",
    "Blocks",
    "Downsample",
    "Fourier",
    "FourierMagnitude",
    "Function",
    "Identity",
    "Jpeg",
    "Linear",
    "LinearParametric",
    "Magnitude",
    "Mask",
    "Matrix",
    "Modulo",
    "Operator",
    "Parametric",
    "Quantise",
    "Quantiser",
    "Radon",
    "Sigmoid",
    "Sinusoid",
    "Weighted",
    "blind_blur",
    "blind_grey",
    "blind_mixture",
    "blur",
    "grey",
    "mixture",
]
