"""Sparsity: alone, as the classical baselines, or on top of the generator."""

from dataclasses import dataclass, replace

from torch import Tensor
from torch.linalg import vecdot

from ganprior.batching import generate
from ganprior.errors import look_up
from ganprior.objectives.data_terms import squared_error
from ganprior.objectives.penalties import no_penalty
from ganprior.objectives.sparsity import BASES, Sparsity
from ganprior.objectives.wavelets import WaveletGroups
from ganprior.operators.prepared import prepared
from ganprior.problem import Problem
from ganprior.rows import by_row, flat
from ganprior.search.minimise import Minimum, Schedule, minimise_in_parts
from ganprior.search.primal_dual import ITERATIONS, PrimalDual
from ganprior.search.search import Search
from ganprior.solution import Solution
from ganprior.solvers.brightness import with_level_brightness
from ganprior.solvers.latent_search import LatentSearch
from ganprior.solvers.solver import conclude

MOST_ITERATIONS = 2000
TOLERANCE = 0.01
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
        minimum = sparsest(problem, self.sparsity, self.care)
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
        sparsity, search = look_up("basis", self.basis, BASES), self.search
        deviation = problem.y.new_zeros(len(problem), *problem.prior.image_shape).real
        for _ in range(TURNS):
            z = LatentSearch(squared_error, no_penalty, search)(_without(problem, deviation)).z
            assert z is not None
            generated = generate(problem.prior, z)
            minimum = sparsest(_without(problem, generated), sparsity, care=2)
            deviation, search = minimum.point, _going_on_from(z, search)
        return conclude(problem, generated + deviation, z, minimum)


def sparsest(
    problem: Problem, sparsity: Sparsity, care: float, shape: tuple[int, ...] = ()
) -> Minimum:
    """`shape` is that of the unknown, if it is not an image."""
    steps, tolerance = MOST_ITERATIONS // ITERATIONS, TOLERANCE / care**2
    schedule = Schedule(PrimalDual(sparsity, care), steps, tolerance=tolerance, round=1)
    problem = replace(problem, operator=prepared(problem.operator))
    minimum = minimise_in_parts(problem, lambda part: _flat_start(part, shape), schedule, 16)
    return minimum._replace(steps=ITERATIONS * minimum.steps)


def _flat_start(problem: Problem, shape: tuple[int, ...]) -> Tensor:
    """Zero, or the uniform image that fits best."""
    if shape:
        return problem.lam.new_zeros(len(problem), *shape)
    white = problem.lam.new_ones(len(problem), *problem.prior.image_shape)
    response = problem.forward(white)
    level = vecdot(response, flat(problem.y)) / vecdot(response, response)
    return by_row(level.nan_to_num().clamp(0, 1), white) * white


def _without(problem: Problem, x: Tensor) -> Problem:
    """What is left to explain after x."""
    return replace(problem, y=problem.y - problem.operator.smooth(x))


def _going_on_from(z: Tensor, search: Search) -> Search:
    return Search(lambda *_: z[:, None], 1, search.schedule)
