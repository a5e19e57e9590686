"""Intervals and tests. Their unit is the test image, and a further seed is not a further image."""

from collections.abc import Iterable, Sequence
from itertools import permutations
from math import comb
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from lightning_modules.evaluation.entries import Entry
from lightning_modules.evaluation.experiment import PROJECTION

# The customary level, which the columns named ci95 state.
ALPHA = 0.05


class Difference(NamedTuple):
    """A mean difference, half its interval, and its p-value. One image has neither of those."""

    images: int
    difference: float
    ci95: float | None
    p: float | None

    @property
    def is_tie(self) -> bool:
        return self.difference == 0 if self.p is None else self.p >= ALPHA


class Ranking(NamedTuple):
    """The solvers of one task under one metric.

    Attributes:
        best: The one with the best mean, if any has scores.
        differences: (solver, other) → the solver's score minus the other's.
    """

    best: str | None
    differences: dict[tuple[str, str], Difference]

    def behind(self, solver: str) -> Difference | None:
        """Its difference from the best."""
        return self.differences.get((solver, self.best or ""))

    def leads(self, solver: str) -> bool:
        """Whether it is the best, or cannot be told from the best."""
        return gap.is_tie if (gap := self.behind(solver)) else solver == self.best


def half_interval(values: Sequence[float], alpha: float = ALPHA) -> float | None:
    """Half the width of Student's interval for the mean. One value has none."""
    if len(values) < 2:
        return None
    return float(stdtrit(len(values) - 1, 1 - alpha / 2)) * _standard_error(values)


def paired(gaps: Sequence[float], comparisons: int = 1) -> Difference:
    """Student's paired test, t = mean / (s / √n), with Bonferroni's correction.

    The interval is corrected too, so it leaves out zero just when p < 0.05.
    """
    count, mean = len(gaps), fmean(gaps)
    if count < 2:
        return Difference(count, mean, None, None)
    error = _standard_error(gaps)
    p = 2 * float(stdtr(count - 1, -abs(mean) / error)) if error else float(mean == 0)
    half = half_interval(gaps, ALPHA / comparisons)
    return Difference(count, mean, half, min(1.0, p * comparisons))


def ranking(entries: Iterable[Entry], metric: str, higher_is_better: bool) -> Ranking:
    """The correction counts every pair of solvers, since the same scores choose the best."""
    scores = {e.solver: e.by_image(metric) for e in entries if e.scores and e.solver != PROJECTION}
    sign, pairs = 1 if higher_is_better else -1, comb(len(scores), 2)
    best = max(scores, key=lambda solver: sign * fmean(scores[solver].values()), default=None)
    differences = {
        (a, b): paired([scores[a][id_] - scores[b][id_] for id_ in shared], pairs)
        for a, b in permutations(scores, 2)
        if (shared := [id_ for id_ in scores[a] if id_ in scores[b]])
    }
    return Ranking(best, differences)


def estimate(entry: Entry, metric: str) -> tuple[float, float | None]:
    """The mean over images, and half its interval."""
    values = list(entry.by_image(metric).values())
    return fmean(values), half_interval(values)


def seconds(entry: Entry) -> float:
    """For one image."""
    return fmean(score.seconds for score in entry.scores)


def by_seed(entry: Entry, metric: str) -> dict[int, float]:
    """Each seed's mean over the images."""
    return {
        seed: fmean(score.metrics[metric] for score in entry.scores if score.seed == seed)
        for seed in dict.fromkeys(score.seed for score in entry.scores)
    }


def remaining_fall(entry: Entry) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and at each the quartiles over images of (f − f_last) / (f_first − f_last).

    Solvers' objectives differ in scale and sign, and this has neither. It ends where the median
    reaches zero, and is empty if no objective fell.
    """
    history = np.empty((0, 1)) if entry.history is None else entry.history.double().numpy()
    history = history[np.isfinite(history).all(1)]
    above = history - history[:, -1:]
    above = above[(above[:, :1] > 0).any(1)]
    if not len(above):
        return np.empty(0), np.empty((3, 0))
    quartiles = np.quantile(above / above[:, :1], [0.25, 0.5, 0.75], axis=0)
    # Forty steps a decade are finer than a chart on a logarithmic axis shows.
    last = int((quartiles[1] > 0).sum())
    steps = np.unique(np.geomspace(1, last, 1 + round(40 * np.log10(last))).round()).astype(int)
    return steps, quartiles[:, steps - 1]


def _standard_error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) / len(values) ** 0.5
