from . import operators, solvers
from .errors import InputError
from .priors import Prior, Wrapped, load_prior
from .problem import Problem
from .simulation import simulate
from .solution import Solution, Status
from .solvers.dictionary import learn_dictionary
from .solvers.presets import SOLVERS
from .solving import Reconstructor, project, solve
from .theory import diagnose

__all__ = [
    "SOLVERS",
    "InputError",
    "Prior",
    "Problem",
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
    "solvers",
]
