"""Sparsity: alone, as the classical baselines, or on top of the generator."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ganprior.batching import generate, images_per_search
from ganprior.errors import look_up
from ganprior.objectives.data_terms import squared_error
from ganprior.objectives.objective import Objective
from ganprior.objectives.penalties import no_penalty
from ganprior.objectives.sparsity import BASES, Sparsity
from ganprior.objectives.wavelets import WaveletGroups
from ganprior.problem import Problem
from ganprior.search.fista import Fista
from ganprior.search.minimise import Minimum, Schedule, join, minimise
from ganprior.solution import Solution
from ganprior.solvers.latent_search import LatentSearch, Search
from ganprior.solvers.solver import conclude


@dataclass(frozen=True)
class Sparse:
    """x minimises ‖r‖² + λ·sparsity(x), and is then clipped to [0, 1]."""

    sparsity: Sparsity

    def __call__(self, problem: Problem) -> Solution:
        minimum = sparsest(problem, self.sparsity, tolerance=1e-5)
        return conclude(problem, minimum.point, None, minimum)


@dataclass(frozen=True)
class GroupSparse:
    """`Sparse`, over the groups of a `wavelet` that PyWavelets knows."""

    wavelet: str = "haar"

    def __call__(self, problem: Problem) -> Solution:
        return Sparse(WaveletGroups(self.wavelet))(problem)


@dataclass(frozen=True)
class SparseGen:
    """Dhar 2018: x = G(z) + s minimises ‖r‖² + λ‖s‖₁, by turns in z and in s, z first.

    Args:
        basis: `pixels` or `dct`, in which s is sparse.
    """

    search: Search
    basis: str
    turns: int = 2

    def __call__(self, problem: Problem) -> Solution:
        sparsity, search = look_up("basis", self.basis, BASES), self.search
        deviation = problem.y.new_zeros(len(problem), *problem.prior.image_shape).real
        for _ in range(self.turns):
            z = LatentSearch(squared_error, no_penalty, search)(_without(problem, deviation)).z
            assert z is not None
            generated = generate(problem.prior, z)
            minimum = sparsest(_without(problem, generated), sparsity, tolerance=1e-4)
            deviation, search = minimum.point, _going_on_from(z, search)
        return conclude(problem, generated + deviation, z, minimum)


def sparsest(
    problem: Problem, sparsity: Sparsity, tolerance: float, shape: tuple[int, ...] = ()
) -> Minimum:
    """`shape` is that of the unknown, if it is not an image."""
    schedule = Schedule(Fista(sparsity), 2000, tolerance=tolerance)
    black = torch.zeros(shape or problem.prior.image_shape, device=problem.prior.device)
    return join(
        minimise(Objective(part), black.expand(len(part), 1, *black.shape), schedule)
        for part in problem.split(images_per_search(problem.prior, 4))
    )


def _without(problem: Problem, x: Tensor) -> Problem:
    """What is left to explain after x."""
    return replace(problem, y=problem.y - problem.operator.smooth(x))


def _going_on_from(z: Tensor, search: Search) -> Search:
    return Search(lambda *_: z[:, None], 1, search.schedule)
