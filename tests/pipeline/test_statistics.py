from itertools import product

import numpy as np
import pytest
import scipy.stats
import torch

from lightning_modules.evaluation.entries import Entry, Score
from lightning_modules.reporting.statistics import estimate, paired, ranking, remaining_fall


def entry(solver, values):
    """`values` is (seeds, images)."""
    scores = [
        Score(str(image), {"psnr": value}, 1.0, "converged", seed)
        for (seed, image), value in np.ndenumerate(values)
    ]
    return Entry(None, solver, None, scores)


def test_differences_match_scipy_on_each_images_mean_over_seeds():
    values = np.random.default_rng(0).normal(size=(4, 3, 12)) + np.arange(4)[:, None, None] / 2
    entries = [entry(name, each) for name, each in zip("abcd", values, strict=True)]
    entries[1] = entries[1]._replace(scores=entries[1].scores[::-1])  # Pairs go by id.
    unranked = entry("projection", values[0] + 99), Entry(None, "unfit", None)
    ranks = ranking([*entries, *unranked], "psnr", True)
    assert ranks.best == "d" and len(ranks.differences) == 4 * 3
    for (a, b), gap in ranks.differences.items():
        test = scipy.stats.ttest_rel(*(values["abcd".index(name)].mean(0) for name in (a, b)))
        interval = gap.difference - gap.ci95, gap.difference + gap.ci95
        assert interval == pytest.approx(test.confidence_interval(1 - 0.05 / 6))
        assert (gap.images, gap.p) == (12, pytest.approx(min(1, 6 * test.pvalue)))
    assert ranking(entries, "psnr", False).best == "a"


def test_repeating_a_seed_changes_nothing():
    values = np.random.default_rng(0).normal(size=(2, 1, 5))
    once, thrice = ([entry(n, values[n].repeat(k, 0)) for n in (0, 1)] for k in (1, 3))
    assert estimate(thrice[0], "psnr") == pytest.approx(estimate(once[0], "psnr"))
    gaps = [ranking(entries, "psnr", True).differences[0, 1] for entries in (once, thrice)]
    assert gaps[0] == pytest.approx(gaps[1])


def test_equal_solvers_are_seldom_told_from_the_best():
    draws = np.random.default_rng(0).normal(size=(1000, 5, 1, 8))
    rankings = (ranking([entry(str(n), x) for n, x in enumerate(d)], "psnr", True) for d in draws)
    assert np.mean([not all(map(ranks.leads, "01234")) for ranks in rankings]) <= 0.05


def test_one_image_has_no_test_and_no_spread_divides_by_zero():
    assert paired([1.0]) == (1, 1, None, None)
    ties = [paired([gap] * count).is_tie for gap, count in product((0.0, 0.5), (1, 3))]
    assert ties == [True, True, False, False]


def test_the_remaining_fall_ignores_scale_sign_and_rows_that_never_fell():
    falling = torch.cat([0.5 ** torch.arange(6), torch.zeros(3)])
    history = torch.stack([falling, 8 * falling - 99, torch.ones(9), falling * torch.inf])
    steps, quartiles = remaining_fall(Entry(None, "a", None, history=history))
    assert steps.tolist() == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(quartiles, [falling[:6].tolist()] * 3)
    for flat in None, history[2:], history[:, :1], history[:, :0]:
        assert not len(remaining_fall(Entry(None, "a", None, history=flat))[0])
