"""Sparsity: alone, as the classical baselines, or on top of the generator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.linalg import vecdot

from ganprior.errors import look_up, require_positive
from ganprior.objectives.latent import LatentObjective, Objective
from ganprior.objectives.sparsity import BASES, L1, Sparsity, TotalVariation, WaveletGroups
from ganprior.optim.minimise import Minimum, Optimiser, minimise
from ganprior.optim.splitting import ITERATIONS, DouglasRachford, PrimalDual
from ganprior.posterior.brightness import BLIND, brightness_gain
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row, energy, flat
from ganprior.runtime.seeds import stream
from ganprior.solution import Solution
from ganprior.solvers.latent import GeneratorSolver
from ganprior.solvers.levelling import level_brightness
from ganprior.solvers.solver import LINEAR, Solver, conclude
from ganprior.tuning import Schedule

# At an accuracy of 1, ten iterations that gain less than this share leave 0.1 dB at most to gain.
TOLERANCE = 0.01
# With more, factorising the matrix would take longer than it saves, or too much memory.
FEW_MEASUREMENTS, FEW_ENTRIES = 1000, 2**24
# Cross-validation tries the default λ, and larger ones for noise. One must win by this many
# standard errors, on this share of the measurements.
LAMBDAS, STANDARD_ERRORS, HELD_OUT = (0.01, 0.04, 0.15, 0.5), 2.5, 1 / 8


@dataclass(frozen=True, kw_only=True)
class Convex(Solver):
    """What the convex solvers share: ‖y − Tx‖² + λ·sparsity(x) for a linear T.

    Args:
        steps: The most iterations, in rounds of ten.
        accuracy: How many times closer to the minimum it goes than the image's error calls for.
        history: Whether the solution has the objective after each iteration.
    """

    lam: float | Tensor | None = 0.01
    needs: tuple[str, ...] = LINEAR
    steps: int = 2000
    accuracy: float = 1
    history: bool = False

    def minimiser(
        self, problem: Problem, sparsity: Sparsity
    ) -> tuple[Callable[[Tensor, Tensor], Minimum], str]:
        """(y, start) → the minimum, with the operator set up once; and the optimiser's name."""
        require_positive(int, steps=self.steps)
        require_positive(accuracy=self.accuracy)
        optimiser: Optimiser = PrimalDual(sparsity, self.accuracy)
        if isinstance(sparsity, L1) and _is_small_matrix(problem):
            optimiser = DouglasRachford.of(problem, sparsity, self.accuracy)
        else:
            problem = replace(problem, operator=problem.operator.prepared())
        rounds = math.ceil(self.steps / ITERATIONS)
        schedule = Schedule(steps=rounds, interval=1, tolerance=TOLERANCE / self.accuracy**2)

        def minimum(y: Tensor, start: Tensor) -> Minimum:
            objective = Objective(replace(problem, y=y))
            found = minimise(objective, optimiser, start[:, None], schedule, rounds * self.history)
            history = found.history.repeat_interleave(ITERATIONS, 1)[:, -self.steps :]
            return found._replace(steps=ITERATIONS * found.steps, history=history)

        return minimum, optimiser.name

    def sparsest(self, problem: Problem, prior: Prior, sparsity: Sparsity) -> Solution:
        """The image at the minimum."""
        levelled = level_brightness(problem)
        minimum, method = self.minimiser(levelled, sparsity)
        usual = prior.gaussian_for((1, 1, 1), problem.device).mean.mean()  # Alike at any size.
        found = minimum(levelled.y, _uniform_start(problem, usual))
        return conclude(problem, found.point, method, found)

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        return 16 * math.prod(problem.shape)


@dataclass(frozen=True, kw_only=True)
class Sparse(Convex):
    """x minimises ‖y − Tx‖² + λ·sparsity(x), and is then clipped to [0, 1].

    Args:
        sparsity: Total variation (Rudin, Osher and Fatemi 1992), or one of the `BASES` for the
            lasso (Tibshirani 1996), or any other penalty with a proximal step.
    """

    sparsity: Sparsity = TotalVariation()  # noqa: RUF009

    def run(self, problem: Problem, prior: Prior) -> Solution:
        return self.sparsest(problem, prior, self.sparsity)

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        factorised = isinstance(self.sparsity, L1) and _is_small_matrix(problem)
        return super().values_per_image(problem, prior) / (4 if factorised else 1)


@dataclass(frozen=True, kw_only=True)
class GroupSparse(Convex):
    """x minimises ‖y − Tx‖² + λ Σ‖group‖, over groups of wavelet coefficients (Yuan and Lin 2006).

    Args:
        wavelet: An orthogonal one that PyWavelets knows.
    """

    wavelet: str = "haar"

    def run(self, problem: Problem, prior: Prior) -> Solution:
        return self.sparsest(problem, prior, WaveletGroups(self.wavelet))


@dataclass(frozen=True, kw_only=True)
class SparseGen(GeneratorSolver):
    """x = G(z) + s minimises ‖y − Tx‖² + λ‖s‖₁ (Dhar, Grover and Ermon 2018).

    Args:
        basis: `pixels` or `dct`, in which s is sparse.
        turns: Of a search over z and then the lasso for s. The history is the first search's.
    """

    lam: float | Tensor | None = 0.01
    needs: tuple[str, ...] = ("generator", *LINEAR)
    basis: str = "dct"
    turns: int = 4

    def run(self, problem: Problem, prior: Prior) -> Solution:
        require_positive(int, turns=self.turns)
        levelled = level_brightness(problem)
        # An inexact s would be taken up by the next search over z.
        lasso, method = Sparse(accuracy=2).minimiser(levelled, look_up("basis", self.basis, BASES))
        sparse = problem.lam.new_zeros(len(problem), *problem.shape)
        start, searches = problem.start, []
        for _ in range(self.turns):
            rest = replace(_without(problem, sparse), start=start)
            searches.append(self.minimise(LatentObjective(rest, prior), self.plan(rest, prior))[0])
            generated = prior.generate(z := searches[-1].point)
            uniform = _uniform_start(_without(problem, generated))
            found = lasso(_without(levelled, generated).y, uniform)
            sparse, start = found.point, z[:, None]
        found = found._replace(history=searches[0].history)
        return replace(conclude(problem, generated + sparse, method, found), z=z)


def _without(problem: Problem, x: Tensor) -> Problem:
    """What is left to explain after x."""
    return replace(problem, y=problem.y - problem.operator.smooth(x))


def _is_small_matrix(problem: Problem) -> bool:
    """Measurements that form an image have a quicker operator than its matrix."""
    count = flat(problem.y).shape[1]
    small = count <= FEW_MEASUREMENTS and count * math.prod(problem.shape) <= FEW_ENTRIES
    # An image's own operator must get the same method alone as in a batch.
    return problem.operator.is_shared and small and problem.y.ndim == 2


def _uniform_start(problem: Problem, usual: Tensor | float = 0) -> Tensor:
    """The uniform image that fits best, or that of the `usual` level if T is blind to it."""
    white = problem.lam.new_ones(len(problem), *problem.shape)
    response = problem.forward(white)
    level = (vecdot(response, flat(problem.y)) / energy(response)).nan_to_num().clamp(0, 1)
    is_blind = brightness_gain(problem.forward, white) < BLIND
    return by_row(level.where(~is_blind, usual), white) * white


def _gain(problem: Problem) -> Tensor:
    """‖Tv‖² / ‖v‖² for random signs v, (B,). It is 1 for the identity and for A ~ N(0, 1/m)."""
    signs = torch.randn(problem.shape, generator=stream("gain")).sign().to(problem.device)
    return energy(problem.forward(signs.expand(len(problem), *signs.shape))) / signs.numel()


def cross_validated_tv(problem: Problem, prior: Prior) -> Tensor:
    """`tv`'s images, each at the λ that best predicts measurements that were held out."""
    # λ follows T's scale: its gain on brightness if it takes local means, and else that on detail.
    level, takes_means = problem.gain_of_means()
    lambdas = problem.lam.new_tensor(LAMBDAS)[:, None] * level.square().where(
        takes_means, _gain(problem)
    )
    draws = torch.rand(1, *problem.y.shape[1:], generator=stream("held out", problem.seed))
    kept = (draws > HELD_OUT).to(problem.device)
    training = problem.weighted(kept)
    estimates = (Sparse(lam=lam)(training, prior).x for lam in lambdas)
    errors = [flat((problem.y - problem.operator.smooth(x)) * ~kept).square() for x in estimates]
    # A larger λ must clearly win: its benefit is to remove noise, and there may be none.
    gains = errors[0] - torch.stack(errors)
    clear = gains.sum(2) * (gains.sum(2) > STANDARD_ERRORS * gains.norm(dim=2))
    return Sparse(lam=lambdas.gather(0, clear.argmax(0)[None])[0])(problem, prior).x
