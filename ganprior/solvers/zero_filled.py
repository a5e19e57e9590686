"""The plainest answer to Fourier measurements."""

from ganprior.problem import Problem
from ganprior.runtime.rows import flat
from ganprior.solution import Solution
from ganprior.solvers.solver import conclude_at


def zero_filled(problem: Problem) -> Solution:
    """The inverse transform, with zero for each frequency that was not measured."""
    return conclude_at(problem, problem.adjoint(flat(problem.y)))
