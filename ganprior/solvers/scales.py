"""The searches and the authors' settings, for small images such as digits and large ones."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from ganprior.priors import Prior
from ganprior.search import starts
from ganprior.search.adam import Adam
from ganprior.search.bfgs import BFGS, TEXTBOOK
from ganprior.search.minimise import Schedule
from ganprior.search.search import Search

INFORMED = BFGS()


class Scale(NamedTuple):
    """What differs between the two sizes.

    Attributes:
        fast: The default search, for `map` and `auto`.
        several: The same, for a paper whose own schedule has several starts.
        single: The same, for a paper whose own schedule has one.
        wide: The same, for a problem with many local minima.
        pairs: The same, for a mixture.
        thorough: The best that we have, as for the projection of true images.
        csgm: Bora et al.'s schedule.
        basis: Where what the generator misses is sparse.
        hops: For `map`.
        haste: Loosens `wide` and `pairs` for `auto`, whose denoiser undoes their last steps.
    """

    fast: Search
    several: Search
    single: Search
    wide: Search
    pairs: Search
    thorough: Search
    csgm: Search
    csgm_lam: float
    pgd_lam: float
    basis: str
    hops: int
    haste: float

    def with_only(self, search: Search) -> "Scale":
        """With one search in place of the three default ones."""
        return self._replace(fast=search, several=search, single=search)


def _search(
    count: int,
    steps: int,
    survivors: dict[int, int],
    tolerance: float = 1e-3,
    rough: bool = False,
    optimiser: BFGS = INFORMED,
) -> Search:
    """From the encoder and the bank, or else from the bank alone."""
    schedule = Schedule(optimiser, steps, survivors, tolerance)
    banked = Search(starts.best_fitting, count, schedule, rough)
    return replace(banked, starts=starts.encoded, fallback=banked)


def _brisk(usual: Search, tolerance: float, round: int = 5, **changes: Any) -> Search:
    """It stops sooner, which is safe only on the even operators that the encoder can start."""
    schedule = replace(usual.schedule, tolerance=tolerance, round=round)
    return replace(usual, schedule=schedule, **changes)


def _restarted_adam(rate: float, steps: int) -> Search:
    return Search(starts.random, 10, Schedule(Adam(rate), steps, stop_early=False))


_DIGIT = _search(8, 200, {20: 4, 40: 2, 60: 1})
# With fewer starts, longer steps find better minima.
_FEW_STARTS = _search(4, 200, {20: 2, 30: 1}, optimiser=BFGS(reach=0.8))
# From as far off as the bank, an informed model hurries a face into a poor minimum.
_FACE = replace(
    _search(1, 300, {}), fallback=Search(starts.best_fitting, 1, Schedule(TEXTBOOK, 300, {}, 5e-3))
)

# The authors' λ for csgm weighs against the mean of r² with A ~ N(0, 1), which is ‖r‖² with
# A ~ N(0, 1/m). Their faces lie on [−1, 1], where ‖r‖² is four times larger than here.
# pgd's 0.001‖z‖² acts in the projection, after a step of 0.5.
DIGITS = Scale(
    fast=_DIGIT,
    several=_brisk(_FEW_STARTS, 1e-2, fallback=_DIGIT.fallback),
    single=_brisk(_DIGIT, 2e-2, count=1, rough=True),
    wide=_search(32, 400, {20: 12, 40: 4, 80: 2}),
    pairs=_search(32, 400, {20: 12, 40: 4, 80: 2}),
    thorough=_search(64, 800, {30: 24, 80: 10, 160: 5}),
    csgm=_restarted_adam(0.01, 1000),
    csgm_lam=0.1,
    pgd_lam=0.001 / 0.5,
    basis="pixels",
    hops=24,
    haste=1,
)
FACES = Scale(
    fast=_brisk(_FACE, 6e-3, round=10, rough=True),
    several=_brisk(_FACE, 1e-2, rough=True),
    single=_brisk(_FACE, 1.2e-2, rough=True),
    wide=_search(2, 500, {40: 1}, 2e-3, rough=True, optimiser=BFGS(informed=False)),
    pairs=_search(8, 500, {10: 4, 20: 2, 40: 1}, 5e-3, rough=True),
    thorough=_search(4, 600, {30: 2, 80: 1}, 1e-4),
    csgm=_restarted_adam(0.1, 500),
    csgm_lam=0.001 / 4,
    pgd_lam=0.001 / 0.5 / 4,
    basis="dct",
    hops=0,
    haste=10,
)


def scale_of(prior: Prior) -> Scale:
    return DIGITS if math.prod(prior.image_shape[-3:]) <= 32 * 32 else FACES
