"""Every named solver: an algorithm, an objective, a default λ, and two ways to search."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from ganprior.errors import look_up
from ganprior.objectives import data_terms as data
from ganprior.objectives import penalties
from ganprior.priors import Prior
from ganprior.search import starts
from ganprior.search.adam import Adam
from ganprior.search.bfgs import BFGS
from ganprior.search.minimise import Schedule
from ganprior.search.projected_gradient import ProjectedGradient
from ganprior.solvers.gaussian import GaussianPosterior
from ganprior.solvers.lasso import LassoDct
from ganprior.solvers.latent_search import LatentSearch, Search
from ganprior.solvers.solver import Solver

SEARCHES = "fast", "paper"


@dataclass(frozen=True)
class Preset:
    """A solver under each search, and its default λ, or None if it has no λ."""

    fast: Solver
    paper: Solver
    lam: float | None = None

    def solver(self, search: str) -> Solver:
        return look_up("search", search, dict(zip(SEARCHES, (self.fast, self.paper), strict=True)))


class Scale(NamedTuple):
    """What differs between small images, such as digits, and large ones, such as faces."""

    fast: Search
    thorough: Search
    csgm: Search
    csgm_lam: float
    pgd_lam: float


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
    thorough=_from_bank(32, 300, {20: 12, 40: 4}, 1e-4),
    csgm=_restarted_adam(0.01, 1000),
    csgm_lam=0.1,
    pgd_lam=0.001 / 0.5,
)
FACES = Scale(
    fast=_from_bank(1, 300, {}),
    thorough=_from_bank(4, 600, {30: 2, 80: 1}, 1e-4),
    csgm=_restarted_adam(0.1, 500),
    csgm_lam=0.001 / 4,
    pgd_lam=0.001 / 0.5 / 4,
)


def scale_of(prior: Prior) -> Scale:
    return DIGITS if math.prod(prior.image_shape) <= 32 * 32 else FACES


def _presets(scale: Scale) -> dict[str, Preset]:
    def latent(
        term: data.DataTerm,
        penalty: penalties.Penalty,
        lam: float | None = None,
        paper: Search = replace(scale.csgm, count=1),  # noqa: B008
        fast: Search = scale.fast,
    ) -> Preset:
        return Preset(LatentSearch(term, penalty, fast), LatentSearch(term, penalty, paper), lam)

    asim = Search(starts.zero, 1, replace(scale.csgm.schedule, optimiser=BFGS()))
    shah = ProjectedGradient(Adam(0.1), inner_steps=100, rate=0.5, from_black=True)
    pgd = Search(starts.random, 1, Schedule(shah, 10, stop_early=False))
    quick_shah = ProjectedGradient(BFGS(), inner_steps=4, rate=0.5, adaptive=True)
    quick_pgd = Search(starts.best_fitting, 2, Schedule(quick_shah, 100, {10: 1}, 1e-2))
    lecture = latent(data.log_squared_error, penalties.latent_norm_per_measurement)
    return {
        "auto": lecture,
        "map": lecture,
        "least-squares": latent(data.squared_error, penalties.no_penalty, paper=scale.csgm),
        "csgm": latent(data.squared_error, penalties.latent_norm, scale.csgm_lam, scale.csgm),
        "asim": latent(data.squared_error, penalties.latent_surprise, 2 * scale.csgm_lam, asim),
        "yeh": latent(data.absolute_error, penalties.log_probability_fake, 0.03 / 2),
        "siavelis": latent(data.absolute_error, penalties.probability_fake, 0.1),
        "pgd": latent(data.squared_error, penalties.latent_norm, scale.pgd_lam, pgd, quick_pgd),
        "lasso-dct": Preset(LassoDct(), LassoDct(), lam=0.01),
        "gaussian": Preset(GaussianPosterior(), GaussianPosterior(), lam=0.01**2),
    }


SOLVERS = tuple(_presets(DIGITS))


def find_preset(name: str, prior: Prior) -> Preset:
    return look_up("solver", name, _presets(scale_of(prior)))
