"""A prior, its optional parts, and its file."""

from ganprior.architecture import Architecture
from ganprior.priors.denoiser import Denoiser, LocalDenoiser
from ganprior.priors.file import bundled_priors, save_prior
from ganprior.priors.gaussian import Gaussian, fit_gaussian
from ganprior.priors.prior import Prior, Product
from ganprior.priors.sharpener import Sharpener
from ganprior.priors.sources import load_prior
from ganprior.priors.stationary import Stationary
from ganprior.priors.wrapped import Wrapped

__all__ = [
    "Architecture",
    "Denoiser",
    "Gaussian",
    "LocalDenoiser",
    "Prior",
    "Product",
    "Sharpener",
    "Stationary",
    "Wrapped",
    "bundled_priors",
    "fit_gaussian",
    "load_prior",
    "save_prior",
]
