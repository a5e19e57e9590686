from . import operators
from .errors import InputError
from .priors import Prior, Wrapped, load_prior
from .reconstructor import Reconstructor
from .simulation import simulate
from .solution import Solution, Status
from .solvers.dictionary import learn_dictionary
from .solvers.presets import SOLVERS
from .solving import project, solve
from .theory import diagnose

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
