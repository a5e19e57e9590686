"""An image from the magnitudes of its Fourier transform, by projections.

P imposes the magnitudes and keeps the phases. The set that it projects onto is not convex, so the
start decides where the iteration ends: `hio` draws its starts, and `auto` takes the generator's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.fft import ifftshift, irfft2, rfft2
from torch.nn.functional import pad

from ganprior.errors import require_positive
from ganprior.operators import FourierMagnitude, Function
from ganprior.operators.fourier import PLANE
from ganprior.operators.physics import Physics
from ganprior.posterior import annealing
from ganprior.posterior.model import Posterior
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.rows import by_row, numbers_of, where_rows
from ganprior.runtime.seeds import stream
from ganprior.solution import Solution, Status
from ganprior.solvers.routes import draws_for, with_draws
from ganprior.solvers.solver import Solver, conclude

# Of error reduction, which settles what HIO and RAAR circle around. It earns 1 to 7 dB.
SETTLING_STEPS, MOMENTUM = 40, 0.9
# As a share of y's root mean square. Clean measurements count as fitted at this residual.
FAINTEST_NOISE = 0.002
# A channel fits y below this error, as recovered validation images do and most stalled ones do not.
FITTED = 1.1
# The share of the measurements that counts as spare, even without oversampling.
FEWEST_SPARE = 0.1
# `auto`'s search: its most rounds, and RAAR's steps and β in each.
ROUNDS, ROUND_STEPS, RELAXATION = 8, 200, 0.97
# Noise this strong hides a twin image from the denoiser, and leaves the outline.
SHAKING_SIGMA = 0.3
# Of the last stage: σ in units of the noise, the turns, and the data steps in each.
FIRST_SIGMA, LAST_SIGMA, TURNS, DATA_STEPS = 20, 4, 8, 10


@dataclass(frozen=True, eq=False)
class Magnitudes:
    """Measurements by `FourierMagnitude`. Each channel is a problem of its own.

    Args:
        half: The mean of y at opposite frequencies, laid out as `rfft2` does.
        noise: The deviation that their difference shows, since a real image has none, (B, C).
        padded: The size of the transform.
        size: That of the image, which lies at its top left.
    """

    half: Tensor
    noise: Tensor
    padded: tuple[int, ...]
    size: tuple[int, ...]

    @classmethod
    def of(cls, problem: Problem) -> Self:
        y = problem.y
        even = (y + y.flip(PLANE).roll((1, 1), PLANE)) / 2
        noise = (2**0.5 * _rms(y - even)).maximum(FAINTEST_NOISE * _rms(y))
        return cls(even[..., : y.shape[3] // 2 + 1].relu(), noise, y.shape[2:], problem.shape[1:])

    def take(self, rows: Tensor) -> Self:
        return replace(self, half=self.half[rows], noise=self.noise[rows])

    def impose(self, v: Tensor) -> Tensor:
        """P, at the padded size. Where v has no phase, it gets 0."""
        phase = (rfft2(v, self.padded, norm="ortho") + 1e-12).sgn_()
        return irfft2(phase.mul_(self.half), self.padded, norm="ortho")

    def error(self, x: Tensor) -> Tensor:
        """For each channel, over what a least-squares fit would leave of the noise, (B, C)."""
        residual = rfft2(x, self.padded, norm="ortho").abs() - self.half
        unknowns = ((x > 0) & (x < 1)).sum(PLANE)
        spare = (1 / 2 - unknowns / math.prod(self.padded)).clamp(min=FEWEST_SPARE)
        return _rms(residual) / (self.noise * spare.sqrt() + 1e-20)

    def embed(self, x: Tensor) -> Tensor:
        return pad(x, (0, self.padded[1] - self.size[1], 0, self.padded[0] - self.size[0]))

    def crop(self, v: Tensor) -> Tensor:
        return v[..., : self.size[0], : self.size[1]]

    def settle(self, x: Tensor, steps: int = SETTLING_STEPS, pull: Tensor | float = 0) -> Tensor:
        """Error reduction with momentum: it lowers ‖y − |Fv|‖² + pull·‖v − x‖² over v on [0, 1]."""
        v = last = x
        for _ in range(steps):
            imposed = self.crop(self.impose(v.lerp(last, -MOMENTUM)))
            v, last = imposed.lerp(x, pull / (1 + pull)).clamp(0, 1), v
        return v


def hybrid_input_output(data: Magnitudes, x: Tensor, steps: int, beta: float) -> Tensor:
    """v ← Pv where that is inside the image and not negative, and elsewhere v − β·Pv."""
    v, inside = data.embed(x), data.embed(torch.ones_like(x[0, 0])).bool()
    for _ in range(steps):
        imposed = data.impose(v)
        v = imposed.where(inside & (imposed >= 0), v.sub_(imposed, alpha=beta))
    return data.settle(data.crop(imposed))


def relaxed_reflections(data: Magnitudes, x: Tensor) -> Tensor:
    """RAAR (Luke 2005): v ← β(v + Q(2Pv − v) − Pv) + (1 − β)Pv, where Q projects onto images.

    HIO wanders off under noise. This stays, and ends 1 dB higher from the same start.
    """
    v = data.embed(x)
    for _ in range(ROUND_STEPS):
        imposed = data.impose(v)
        x = (2 * data.crop(imposed) - data.crop(v)).clamp_(0, 1)
        v.mul_(RELAXATION).add_(imposed, alpha=1 - 2 * RELAXATION)
        data.crop(v).add_(x, alpha=RELAXATION)
    return data.settle(x)


def best_of(
    data: Magnitudes, rounds: int, attempt: Callable[[int, Tensor, Tensor], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's best attempt, whether all of an image's fit y, and the rounds that it took.

    Args:
        attempt: (the round's number, the rows that do not fit yet, their best so far) → images.
    """
    x = data.half.new_zeros(*data.noise.shape, *data.size)
    least, taken = torch.full_like(data.noise, torch.inf), torch.zeros_like(x[:, 0, 0, 0]).long()
    rows = torch.arange(len(x), device=x.device)
    for number in range(rounds):
        found = attempt(number, rows, x[rows])
        error = data.take(rows).error(found)
        better = error < least[rows]
        least[rows], taken[rows] = error.fmin(least[rows]), number + 1
        x[rows] = _registered(found.where(better[..., None, None], x[rows]), least[rows])
        if len(rows := numbers_of((least > FITTED).any(1))) == 0:
            break
    return x, (least <= FITTED).all(1), taken


def _registered(x: Tensor, errors: Tensor) -> Tensor:
    """Each channel may have its own turn and shift. They all get that of the one that fits best."""
    if x.shape[1] == 1:
        return x
    best = x.take_along_dim(by_row(errors.argmin(1), x), 1).expand_as(x)
    planes = (each.flatten(0, 1)[:, None] for each in (x, best))
    return FourierMagnitude().aligned(*planes).view_as(x)


@dataclass(frozen=True, kw_only=True)
class HybridInputOutput(Solver):
    """Fienup 1982, from random starts, each ended by error reduction. It uses no prior.

    Args:
        restarts: The most starts for an image. It gets no more once it fits y within the noise.
        steps: For each start.
        beta: The feedback β.
    """

    needs: tuple[str, ...] = ("fourier-magnitudes", "single")
    restarts: int = 10
    steps: int = 1000
    beta: float = 0.9

    def __post_init__(self) -> None:
        require_positive(int, restarts=self.restarts, steps=self.steps)
        require_positive(beta=self.beta)

    def values_per_image(self, problem: Problem, prior: Prior) -> float:
        return 8 * problem.y[0].numel()

    def run(self, problem: Problem, prior: Prior) -> Solution:
        data = Magnitudes.of(problem)

        def attempt(number: int, rows: Tensor, _: Tensor) -> Tensor:
            start = _random_start(problem, number, len(rows))
            return hybrid_input_output(data.take(rows), start, self.steps, self.beta)

        x, fits, rounds = best_of(data, self.restarts, attempt)
        return _concluded(problem, x, "hio", fits, rounds * self.steps)


def retrieve(
    problem: Problem, prior: Prior, outline: Solution, noise_limits: Tensor, samples: int
) -> Solution:
    """`auto`'s route, in place of `refine`: RAAR from G(z), and then the denoiser for the noise.

    An image that does not fit y yet starts again, by turns from its best so far and from noise.
    """
    data, posterior = Magnitudes.of(problem), Posterior.of(problem, prior, outline.z)

    def attempt(number: int, rows: Tensor, best: Tensor) -> Tensor:
        if number % 2:
            sigma = torch.full_like(problem.lam[rows, None], SHAKING_SIGMA)
            start = posterior.take(rows).denoise(best.flatten(1), sigma).view_as(best)
        elif number or outline.z is None:
            start = _random_start(problem, number, len(rows))
        else:
            start = outline.x
        return relaxed_reflections(data.take(rows), start)

    x, fits, rounds = best_of(data, ROUNDS, attempt)
    if outline.z is not None:  # The denoiser knows images as they lie in G(z).
        upright = problem.operator.aligned(x, outline.x)
        x = where_rows(data.error(upright).mean(1) < 1.1 * data.error(x).mean(1), upright, x)
    spare = max(1, problem.y[0].numel() - x[0].numel())
    noise = (problem.residual(x).norm(dim=1) / spare**0.5).clamp(*noise_limits.unbind(1))
    posterior = replace(posterior, start=x.flatten(1))
    x = _denoised(data, posterior, noise[:, None])
    solution = _concluded(problem, x, "projections", fits, rounds * ROUND_STEPS)
    verdicts = zip(outline.status, solution.status, strict=True)
    status = tuple(first if first == Status.MISFIT else last for first, last in verdicts)
    solution = replace(solution, z=outline.z, noise=noise, status=status, history=outline.history)
    if not samples:
        return solution
    posterior, noise = replace(posterior, start=x.flatten(1)), noise[:, None]
    chains = annealing.SAMPLING, draws_for(samples), noise, _sigma(noise, FIRST_SIGMA)
    drawn = annealing.run_chains(posterior, *chains).unflatten(2, problem.shape)
    return with_draws(solution, drawn, samples, prior)


def _denoised(data: Magnitudes, posterior: Posterior, noise: Tensor) -> Tensor:
    """Half-quadratic splitting. Magnitudes settle some patterns so weakly that it earns 5 dB."""
    x = posterior.images(posterior.start)
    for turn in range(TURNS):
        sigma = _sigma(noise, FIRST_SIGMA * (LAST_SIGMA / FIRST_SIGMA) ** (turn / (TURNS - 1)))
        clean = posterior.denoise(x.flatten(1), sigma, turn).view_as(x)
        x = data.settle(clean, DATA_STEPS, by_row((noise / sigma).square(), x))
    return x


def _sigma(noise: Tensor, times: float) -> Tensor:
    return (times * noise).clamp(1e-4, SHAKING_SIGMA)


def _random_start(problem: Problem, number: int, count: int) -> Tensor:
    """Grey, so that an image's channels tend to end the same way up."""
    draw = torch.rand(problem.shape[1:], generator=stream("phases", problem.seed, number))
    return draw.to(problem.device).expand(count, *problem.shape)


def _concluded(problem: Problem, x: Tensor, method: str, fits: Tensor, steps: Tensor) -> Solution:
    solution = conclude(problem, x, method)
    status = (
        Status.STEP_LIMIT if each == Status.CONVERGED and not fit else each
        for each, fit in zip(solution.status, fits.tolist(), strict=True)
    )
    return replace(solution, status=tuple(status), steps=steps)


def as_fourier_magnitudes(problem: Problem) -> tuple[Problem, Tensor]:
    """If a user's function is `FourierMagnitude`, at any scale and centred or not, it becomes that.

    Also gives the unit, (B,), that y was divided by.
    """
    y, shape, unit = problem.y, problem.shape, torch.ones_like(problem.lam)
    is_opaque = isinstance(problem.operator, Function | Physics) and problem.operator.is_shared
    if not (is_opaque and y.ndim == 4 and len(shape) == 3 and y.shape[2] > shape[1]):
        return problem, unit
    plain = FourierMagnitude(y.shape[2] // shape[1])
    x = torch.rand(1, *shape, generator=stream("magnitudes")).to(y.device)
    own, expected = problem.operator(x), plain(x)
    if own.shape == expected.shape and not own.is_complex():
        gain = (own.norm() / expected.norm()).float()
        for measured, arranged in (own, y), (ifftshift(own, PLANE), ifftshift(y, PLANE)):
            if (measured / gain - expected).norm() < 1e-4 * expected.norm():
                return replace(problem, y=arranged / gain, operator=plain), gain * unit
    return problem, unit


def _rms(planes: Tensor) -> Tensor:
    return planes.square().mean(PLANE).sqrt()
