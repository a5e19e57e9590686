"""What is tuned for a prior and stored with it: how hard to search, and the papers' settings.

These are plain values. The file imports no PyTorch, so that recipes can name them in `--help`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from ganprior.errors import require_positive


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How long an optimiser runs, and on which starts.

    Args:
        steps: The most that a start gets.
        interval: Steps between checks on the starts. A GPU runs that many without waiting.
        tolerance: A start has converged once an interval lowers its objective by less than this
            share.
        stop_early: Whether a start that has converged stops.
        survivors: Pairs of a step and how many of an image's best starts go on after it.
    """

    steps: int
    interval: int = 10
    tolerance: float = 1e-3
    stop_early: bool = True
    survivors: tuple[tuple[int, int], ...] = ()

    def __post_init__(self) -> None:
        require_positive(int, steps=self.steps, interval=self.interval)
        if self.tolerance != 0:
            require_positive(tolerance=self.tolerance)
        object.__setattr__(self, "survivors", tuple(map(tuple, self.survivors)))


@dataclass(frozen=True, kw_only=True)
class Search(Schedule):
    """A whole search over z: a schedule, with its starts, its optimiser and its precision.

    Args:
        restarts: Starts for each image. The one with the lowest objective wins.
        starts: `encoder` for its estimate and then the bank's best, `bank` for the random latents
            whose images fit y best, `random`, or `zero`.
        fallback: For images that the encoder cannot start. By default, this search from the bank.
        learning_rate: Adam's. None chooses BFGS, which the next three describe.
        preconditioned: Whether it starts from the generator's mean curvature, or the identity.
        slack: The share by which a step may raise the objective. The generator's kinks would
            otherwise shorten the steps to nothing.
        max_step: The longest step, as a root mean square in deviations of z.
        inner_steps: For projected gradient descent, the steps of each projection.
        low_precision: Whether it runs in bfloat16 where the hardware has that. An image for which
            the rounding matters goes on in float32.
    """

    restarts: int = 1
    starts: Literal["encoder", "bank", "random", "zero"] = "encoder"
    fallback: Search | None = None
    learning_rate: float | None = None
    preconditioned: bool = True
    slack: float = 0.03
    max_step: float = 0.4
    inner_steps: int = 4
    low_precision: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(int, restarts=self.restarts)
        if self.learning_rate is not None:
            require_positive(learning_rate=self.learning_rate)
        if isinstance(self.fallback, dict):  # As a prior file holds it.
            object.__setattr__(self, "fallback", Search(**self.fallback))

    def changed(self, **changes: Any) -> Self:
        """With the same changes to its fallback."""
        return replace(self, **changes, fallback=self.fallback and self.fallback.changed(**changes))


# BFGS as in a textbook: slower, but safe on a flat objective and from a distant start.
PLAIN_BFGS: dict[str, Any] = {"preconditioned": False, "slack": 0, "low_precision": False}


def searches_for(restarts: int = 4) -> dict[str, Search]:
    """The searches for a generator that needs so many `restarts` on an ordinary problem.

    Harder problems get four times as many, and `thorough` eight times. The worse half is dropped
    at regular steps (Jamieson and Talwalkar 2016), so the cost grows more slowly than the starts.
    A generator that needs one start has a smooth objective, where a looser stop costs nothing.
    """

    def halving(count: int, steps: int, more: dict[str, Any], every: int = 20) -> Search:
        survivors = tuple((n * every, count >> n) for n in range(1, count.bit_length()))
        return Search(restarts=count, steps=steps, survivors=survivors, **more)

    quick: dict[str, Any] = {"tolerance": 8e-3 / restarts, "low_precision": restarts < 4}
    # From as far off as the bank, a preconditioned search hurries into the nearest minimum.
    bank = halving(restarts, 300, {"starts": "bank", "tolerance": quick["tolerance"]})
    quick["fallback"] = bank if restarts > 1 else bank.changed(**PLAIN_BFGS)
    brisk = quick | {"interval": 5, "tolerance": 1e-2}
    return {
        "fast": halving(restarts, 300, quick),
        "several": halving(max(1, restarts // 2), 300, brisk),
        "single": halving(1, 300, brisk | {"low_precision": True}),
        "wide": halving(4 * restarts, 500, quick | {"fallback": None}),
        "pairs": halving(max(8, 4 * restarts), 500, quick | {"fallback": None}),
        "thorough": halving(8 * restarts, 800, {}, every=30),
    }


@dataclass(frozen=True)
class Papers:
    """The authors' settings, converted to images on [0, 1] and A ~ N(0, 1/m).

    The defaults suit a generator that no paper used.

    Args:
        csgm_lam: The default λ of csgm. That of asim is twice as much, for the same objective.
        pgd_lam: The default λ of pgd and phase-pgd.
        steps: Of Adam, under search=paper.
        learning_rate: Adam's, under search=paper.
        basis: pixels or dct: where sparse-gen takes what the generator misses to be sparse.
    """

    csgm_lam: float = 0.01
    pgd_lam: float = 0.001
    steps: int = 1000
    learning_rate: float = 0.05
    basis: Literal["pixels", "dct"] = "dct"

    def __post_init__(self) -> None:
        require_positive(**{name: value for name, value in vars(self).items() if name != "basis"})

    @property
    def search(self) -> Search:
        """The schedule of Bora et al. 2017: Adam from ten random starts, to the last step."""
        return Search(
            restarts=10,
            starts="random",
            steps=self.steps,
            learning_rate=self.learning_rate,
            stop_early=False,
        )


@dataclass(frozen=True)
class Tuning:
    """All that solvers read from a prior besides its parts.

    Args:
        papers: From the recipe.
        searches: By name. `fast` is for `map` and `auto`. `several` and `single` are for papers
            whose own schedule has several starts, or one. `wide` replaces all three under an
            operator with many local minima, and `pairs` for a mixture. `thorough` is the best.
        hops: The most further searches that `map` makes for an image that it almost fits.
        deviation_scale: Turns the spread of `auto`'s draws into a deviation whose 90% interval
            holds 90% of the values. The default is what the digit and face priors need.
    """

    papers: Papers = Papers()
    searches: Mapping[str, Search] = field(default_factory=searches_for, hash=False)
    hops: int = 0
    deviation_scale: float = 1.35

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        searches = {name: Search(**each) for name, each in stored["searches"].items()}
        return cls(Papers(**stored["papers"]), searches, stored["hops"], stored["deviation_scale"])
