"""Sparsity: alone, as the classical baselines, or on top of the generator."""

from dataclasses import dataclass, replace

from torch import Tensor

from ganprior.errors import look_up
from ganprior.objectives.data_terms import squared_error
from ganprior.objectives.penalties import no_penalty
from ganprior.objectives.sparsity import BASES, Sparsity
from ganprior.objectives.wavelets import WaveletGroups
from ganprior.problem import Problem
from ganprior.runtime.batching import generate
from ganprior.search.search import Search
from ganprior.search.sparsest import sparsest
from ganprior.solution import Solution
from ganprior.solvers.brightness import with_level_brightness
from ganprior.solvers.latent_search import LatentSearch
from ganprior.solvers.solver import conclude

TURNS = 4


@dataclass(frozen=True)
class Sparse:
    """x minimises ‖r‖² + λ·sparsity(x), and is then clipped to [0, 1].

    Args:
        care: How many times closer to the minimum it goes than its error calls for.
    """

    sparsity: Sparsity
    care: float = 1

    def __call__(self, problem: Problem) -> Solution:
        return with_level_brightness(problem, self._solve)

    def _solve(self, problem: Problem) -> Solution:
        minimum = sparsest(problem, self.sparsity, self.care)(problem.y)
        return conclude(problem, minimum.point, None, minimum)


@dataclass(frozen=True)
class GroupSparse:
    """`Sparse`, over the groups of a `wavelet` that PyWavelets knows."""

    wavelet: str = "haar"
    care: float = 1

    def __call__(self, problem: Problem) -> Solution:
        return Sparse(WaveletGroups(self.wavelet), self.care)(problem)


@dataclass(frozen=True)
class SparseGen:
    """Dhar 2018: x = G(z) + s minimises ‖r‖² + λ‖s‖₁, by turns in z and in s, z first.

    Args:
        basis: `pixels` or `dct`, in which s is sparse.
    """

    search: Search
    basis: str

    def __call__(self, problem: Problem) -> Solution:
        return with_level_brightness(problem, self._solve)

    def _solve(self, problem: Problem) -> Solution:
        explain = sparsest(problem, look_up("basis", self.basis, BASES), care=2)
        search = self.search
        deviation = problem.y.new_zeros(len(problem), *problem.prior.image_shape).real
        for _ in range(TURNS):
            z = LatentSearch(squared_error, no_penalty, search)(_without(problem, deviation)).z
            assert z is not None
            generated = generate(problem.prior, z)
            minimum = explain(_without(problem, generated).y)
            deviation, search = minimum.point, _going_on_from(z, search)
        return conclude(problem, generated + deviation, z, minimum)


def _without(problem: Problem, x: Tensor) -> Problem:
    """What is left to explain after x."""
    return replace(problem, y=problem.y - problem.operator.smooth(x))


def _going_on_from(z: Tensor, search: Search) -> Search:
    return Search(lambda *_: z[:, None], 1, search.schedule)
