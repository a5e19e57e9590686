"""Searches over the generator's input: the papers' `LatentSearch`, and `Map`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ganprior.errors import InputError, NotApplicable, look_up, require_positive
from ganprior.objectives.latent import (
    DataTerm,
    LatentObjective,
    MapObjective,
    Penalty,
    for_each_row,
    latent_norm,
    no_penalty,
    squared_error,
)
from ganprior.objectives.likelihoods import BINS, NOISES, find_noise
from ganprior.operators import LinearParametric, Parametric
from ganprior.optim.gradient import BFGS, LBFGS, Adam
from ganprior.optim.minimise import Minimum, Optimiser, minimise
from ganprior.priors import Prior, Product
from ganprior.priors.curvature import inverse_curvature
from ganprior.priors.folding import folded
from ganprior.problem import Problem, as_numbers
from ganprior.runtime.kernels import has_bfloat16
from ganprior.runtime.rows import in_groups, numbers_of
from ganprior.runtime.seeds import stream
from ganprior.solution import Solution, Status
from ganprior.solvers.solver import Solver, conclude
from ganprior.solvers.starts import STARTS, can_encode, is_folded, is_out_of_scale
from ganprior.tuning import PLAIN_BFGS, Schedule, Search

# Up to this many latents, a dense inverse Hessian costs less than a pass of a small generator.
LARGEST_DENSE = 512
# Where bfloat16 misjudges the objective by this share, float32 goes on. Real faces stay below it.
ROUNDING = 0.02

# Basin hopping, tuned on planted digits. These are relative residuals: real digits seldom fit
# better than NEAR. Only with few measurements do they reach FAR, which costs them `FAR_HOPS`.
EXACT, NEAR, FAR, FAR_HOPS = 1e-4, 0.025, 0.055, 2
# A hop starts from KEPT·z + SCATTER·noise, which has about the deviation of the bank.
HOP_STARTS, KEPT, SCATTER = 16, 0.35, 0.8
HOP = Schedule(steps=400, survivors=((30, 8), (60, 4), (100, 2), (160, 1)))
# Two values of the objective within this are one minimum.
SAME_MINIMUM = 0.02


@dataclass(frozen=True, kw_only=True)
class GeneratorSolver(Solver):
    """A solver that searches over z. A field that is None is as the search has it.

    Args:
        search: A `Search`, or the name of one that the prior holds: `fast`, `thorough` or `paper`.
        restarts: Starts for each image.
        steps: The most that a start gets.
        tolerance: A start stops once a few steps lower its objective by less than this share.
        learning_rate: Adam's. With it, Adam replaces BFGS.
        start: z to start from: (k,), or (B, k), or several for each image, (B, S, k).
        history: Whether the solution has the objective after each step.
    """

    needs: tuple[str, ...] = ("generator",)
    search: str | Search = "fast"
    restarts: int | None = None
    steps: int | None = None
    tolerance: float | None = None
    learning_rate: float | None = None
    start: Tensor | None = None
    history: bool = False

    def plan(self, problem: Problem, prior: Prior) -> Search:
        """The search for this problem, with this solver's own fields in it."""
        search = self.search
        if search in ("fast", "several", "single"):  # Harder problems get more starts.
            hard = "wide" if problem.operator.many_minima or is_folded(problem) else search
            search = "pairs" if isinstance(prior, Product) else hard
        if isinstance(search, str):
            named = {"paper": prior.tuning.papers.search, **prior.tuning.searches}
            search = look_up("search", search, named)
        own = "restarts", "steps", "tolerance", "learning_rate"
        changes = {name: value for name in own if (value := getattr(self, name)) is not None}
        if changes or problem.start is not None:  # No second search in float32 may follow.
            return search.changed(**changes, low_precision=False)
        return search

    def optimiser(self, search: Search, prior: Prior, device: torch.device) -> Optimiser:
        if search.learning_rate:
            return Adam(search.learning_rate)
        if prior.latent_dim > LARGEST_DENSE:
            return LBFGS(search.slack, search.max_step)
        curvature = inverse_curvature(prior, device) if search.preconditioned else None
        return BFGS(search.slack, search.max_step, curvature)

    def minimise(self, objective: LatentObjective, search: Search) -> tuple[Minimum, str]:
        """Each image's minimum, and the optimiser's name. The encoder starts those that it can."""
        problem, fallback = objective.problem, search.fallback or replace(search, starts="bank")
        history = max(search.steps, fallback.steps) if self.history else 0
        names = []

        def run(search: Search, rows: Tensor) -> Minimum:
            exact, dtype = objective.take(rows), _precision(search, problem)
            prior = folded(objective.prior, dtype)
            if (z := exact.problem.start) is None:
                z = look_up("start", search.starts, STARTS)(exact.problem, prior, search.restarts)
            operator = exact.problem.operator.prepared(dtype)
            quick = replace(exact, problem=replace(exact.problem, operator=operator), prior=prior)
            optimiser = self.optimiser(search, prior, problem.device)
            names.append(optimiser.name)
            found = self.improve(quick, minimise(quick, optimiser, exact.pack(z), search, history))
            return found if dtype == torch.float32 else _polish(exact, optimiser, search, found)

        planned = torch.ones_like(problem.lam, dtype=torch.bool)
        if search.starts == "encoder" and problem.start is None:
            planned = can_encode(problem, folded(objective.prior, _precision(search, problem)))
        groups = (search, planned), (fallback, ~planned)
        return in_groups((partial(run, each), numbers_of(rows)) for each, rows in groups), names[0]

    def improve(self, objective: LatentObjective, minimum: Minimum) -> Minimum:
        """What a subclass does after the search."""
        return minimum

    def solution(
        self, objective: LatentObjective, search: Search, noise_level: DataTerm | None = None
    ) -> Solution:
        """x = G(z) at the objective's minimum."""
        problem, (minimum, method) = objective.problem, self.minimise(objective, search)

        def read(part: LatentObjective, point: Tensor) -> tuple[Tensor, ...]:
            z, x, alpha, known = part.unpack(point)
            return z, x, alpha, noise_level(x, known) if noise_level else alpha

        z, x, alpha, noise = objective.in_passes(read, minimum.point)
        return replace(
            conclude(problem.given(alpha), x, method, minimum),
            z=z,
            alpha=alpha if isinstance(problem.operator, Parametric) else None,
            noise=noise if noise_level else None,
        )

    def with_own_rows(self, problem: Problem, prior: Prior) -> Problem:
        problem, count, k = super().with_own_rows(problem, prior), len(problem), prior.latent_dim
        if self.start is None:
            return problem
        prior.part("generator")
        z = as_numbers("start", self.start, problem.device).float()
        z = z.reshape(1, k).expand(count, k) if z.numel() == k else z
        fits = z.ndim > 1 and len(z) == count and z[0].numel() and z[0].numel() % k == 0
        if not (fits and z.isfinite().all()) or self.restarts:
            raise InputError(
                f"start must be finite, ({count}, {k}) or ({count}, starts, {k}), and given "
                f"without restarts; it is {tuple(z.shape)}"
            )
        return replace(problem, start=z.reshape(count, -1, k))

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        """Each start holds an image and a model of the curvature."""
        search, k = self.plan(problem, prior), prior.latent_dim
        starts = max(search.restarts, (search.fallback or search).restarts)
        starts = starts if problem.start is None else problem.start.shape[1]
        curvature = k * k if k <= LARGEST_DENSE else 32 * k
        return max(3, starts) * (math.prod(problem.shape) + curvature)


@dataclass(frozen=True, kw_only=True)
class LatentSearch(GeneratorSolver):
    """x = G(z), where z minimises data(G(z)) + λ·penalty(z). Most of the papers are one of these.

    Args:
        data: (x, problem) → a value for each row, (B,). `problem.residual(x)` is y − T(x).
        penalty: (z, x, prior) → a value for each row, (B,).
    """

    lam: float | Tensor | None = 1.0
    data: DataTerm = squared_error
    penalty: Penalty = no_penalty

    def run(self, problem: Problem, prior: Prior) -> Solution:
        objective = LatentObjective(problem, prior, self.data, self.penalty)
        return self.solution(objective, self.plan(problem, prior))


@dataclass(frozen=True, kw_only=True)
class Map(GeneratorSolver):
    """z and α minimise log‖r‖² + ‖z‖²/N: the MAP estimate, with the noise level eliminated.

    Args:
        noise: `gaussian`, `laplace`, `impulse`, `poisson`, or r, (B, N) → −log p(r), (B,).
        latent_density: z → log h(z), (B,). By default, the standard normal.
        hops: The most further searches for an image that is fitted almost exactly. There are none
            if `start`, `restarts` or `steps` is set.
    """

    noise: str | Callable[[Tensor], Tensor] = "gaussian"
    latent_density: Callable[[Tensor], Tensor] | None = None
    hops: int = 0

    def __post_init__(self) -> None:
        if self.hops != 0:
            require_positive(int, hops=self.hops)

    def run(self, problem: Problem, prior: Prior) -> Solution:
        noise, search = find_noise(self.noise, problem), self.plan(problem, prior)
        if isinstance(problem.operator, LinearParametric) and noise is not NOISES["gaussian"]:
            raise NotApplicable("α has a closed form only in Gaussian noise; use Parametric")
        if noise is BINS:  # Inside the bins the objective is flat, and shortcuts stop anywhere.
            search = search.changed(**PLAIN_BFGS)
        objective = MapObjective(problem, prior, noise.data, self.penalty, noise.guess)
        solution = self.solution(objective, search, noise.level)
        wrong = is_out_of_scale(problem.given(solution.alpha), prior).tolist()
        verdicts = zip(solution.status, wrong, strict=True)
        status = (Status.MISFIT if w and s != Status.DIVERGED else s for s, w in verdicts)
        return replace(solution, status=tuple(status))

    def penalty(self, z: Tensor, x: Tensor, prior: Prior) -> Tensor:
        """−2 log h(z)."""
        if self.latent_density is None:
            return latent_norm(z, x, prior)
        return -2 * for_each_row("latent_density", self.latent_density, z)

    def improve(self, objective: LatentObjective, minimum: Minimum) -> Minimum:
        """Basin hopping (Wales and Doye 1997): search again around each near miss."""
        problem, k = objective.problem, objective.prior.latent_dim
        hops = 0 if self.restarts or self.steps or self.start is not None else self.hops
        plain = self.optimiser(Search(steps=1, **PLAIN_BFGS), objective.prior, problem.device)
        # With few more measurements than unknowns, a close fit means nothing.
        rows = numbers_of(problem.measurement_count() >= 2 * k)
        # A wrong fold fits no better than a real image does.
        far = torch.inf if hops and is_folded(problem) else FAR
        for hop in range(hops):
            if len(rows):
                (fit,) = objective.take(rows).in_passes(_relative_residual, minimum.point[rows])
                rows = rows[(fit > EXACT) & (fit < (far if hop < FAR_HOPS else NEAR))]
            if len(rows) == 0:
                break
            starts = minimum.point[rows, None].repeat(1, HOP_STARTS, 1)
            draws = torch.randn(HOP_STARTS, k, generator=stream("hops", problem.seed, hop))
            starts[..., :k] = KEPT * starts[..., :k] + SCATTER * draws.to(starts.device)
            found = minimise(objective.take(rows), plain, starts, HOP)
            improvement = minimum.value[rows] - found.value
            minimum = _with_better(minimum, rows, found)
            # Well-posed problems end in one minimum from nearly every start.
            rows = rows[(improvement.abs() > SAME_MINIMUM) | (hop > 0)]
        return minimum


def _precision(search: Search, problem: Problem) -> torch.dtype:
    low = search.low_precision and has_bfloat16(problem.device.type)
    return torch.bfloat16 if low else torch.float32


def _polish(
    exact: LatentObjective, optimiser: Optimiser, search: Search, found: Minimum
) -> Minimum:
    """After a search in low precision, go on exactly wherever its rounding shows in the value."""
    (value,) = exact.in_passes(lambda part, point: (part(point),), found.point)
    rows = numbers_of((value - found.value).abs() > ROUNDING * exact.scale(value))
    if len(rows) == 0:
        return found
    polished = minimise(exact.take(rows), optimiser, found.point[rows, None], search)
    polished = polished._replace(steps=polished.steps + found.steps[rows])
    return _with_better(found._replace(value=value), rows, polished)


def _with_better(minimum: Minimum, rows: Tensor, found: Minimum) -> Minimum:
    """With a later search of some rows, where that is better. The history's last step shows it."""
    better = found.value < minimum.value[rows]
    pairs = zip(minimum[:-1], found, strict=False)
    point, value, *others = (old.index_copy(0, rows[better], new[better]) for old, new in pairs)
    history = minimum.history.clone()
    history[:, -1:] = history[:, -1:].minimum(value[:, None])
    return Minimum(point, value, *others, history)  # type: ignore[call-arg]


def _relative_residual(objective: LatentObjective, point: Tensor) -> tuple[Tensor]:
    _, x, _, known = objective.unpack(point)
    return (known.relative_residual(x),)
