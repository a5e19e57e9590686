"""Recover images from incomplete or distorted measurements, with a trained GAN as the prior."""

from ganprior import operators
from ganprior.errors import InputError
from ganprior.priors import Prior, Wrapped, load_prior
from ganprior.reconstructor import Reconstructor
from ganprior.simulation import simulate
from ganprior.solution import Solution, Status
from ganprior.solvers.dictionary import learn_dictionary
from ganprior.solvers.presets import SOLVERS
from ganprior.solving import project, solve
from ganprior.theory import diagnose

__all__ = [
    "SOLVERS",
    "InputError",
    "Prior",
    "Reconstructor",
    "Solution",
    "Status",
    "Wrapped",
    "diagnose",
    "learn_dictionary",
    "load_prior",
    "operators",
    "project",
    "simulate",
    "solve",
]
