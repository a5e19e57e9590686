"""The searches and the authors' settings, for small images such as digits and large ones."""

import math
from typing import NamedTuple

from ganprior.priors import Prior
from ganprior.search import starts
from ganprior.search.adam import Adam
from ganprior.search.bfgs import BFGS
from ganprior.search.minimise import Schedule
from ganprior.solvers.latent_search import Search


class Scale(NamedTuple):
    """What differs between the two sizes.

    Attributes:
        fast: The default search.
        wide: The same, for a problem with many local minima.
        pairs: The same, for a mixture.
        thorough: The best that we have, as for the projection of true images.
        csgm: Bora et al.'s schedule.
        basis: Where what the generator misses is sparse.
        hops: For `map`.
    """

    fast: Search
    wide: Search
    pairs: Search
    thorough: Search
    csgm: Search
    csgm_lam: float
    pgd_lam: float
    basis: str
    hops: int


def _from_bank(
    count: int, steps: int, survivors: dict[int, int], tolerance: float = 1e-3
) -> Search:
    return Search(starts.best_fitting, count, Schedule(BFGS(), steps, survivors, tolerance))


def _restarted_adam(rate: float, steps: int) -> Search:
    return Search(starts.random, 10, Schedule(Adam(rate), steps, stop_early=False))


# The authors' λ for csgm weighs against the mean of r² with A ~ N(0, 1), which is ‖r‖² with
# A ~ N(0, 1/m). Their faces lie on [−1, 1], where ‖r‖² is four times larger than here.
# pgd's 0.001‖z‖² acts in the projection, after a step of 0.5.
DIGITS = Scale(
    fast=_from_bank(8, 200, {10: 4, 20: 3, 30: 2, 40: 1}),
    wide=_from_bank(32, 400, {20: 12, 40: 4, 80: 2}),
    pairs=_from_bank(32, 400, {20: 12, 40: 4, 80: 2}),
    thorough=_from_bank(64, 800, {30: 24, 80: 10, 160: 5}),
    csgm=_restarted_adam(0.01, 1000),
    csgm_lam=0.1,
    pgd_lam=0.001 / 0.5,
    basis="pixels",
    hops=24,
)
FACES = Scale(
    fast=_from_bank(1, 300, {}, 6e-3),
    wide=_from_bank(2, 500, {40: 1}),
    pairs=_from_bank(8, 500, {10: 4, 20: 2, 40: 1}, 3e-3),
    thorough=_from_bank(4, 600, {30: 2, 80: 1}, 1e-4),
    csgm=_restarted_adam(0.1, 500),
    csgm_lam=0.001 / 4,
    pgd_lam=0.001 / 0.5 / 4,
    basis="dct",
    hops=0,
)


def scale_of(prior: Prior) -> Scale:
    return DIGITS if math.prod(prior.image_shape[-3:]) <= 32 * 32 else FACES
