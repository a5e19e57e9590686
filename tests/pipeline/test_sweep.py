import math

import pytest

from lightning_modules.evaluation.sweep import Trial, sweep_lambda


def with_best_at(*optima):
    """Each image's error is a parabola in log λ."""

    def try_lambdas(lambdas):
        return [
            Trial(lam, 0, 0, [math.log10(lam / best) ** 2 for best in optima]) for lam in lambdas
        ]

    return try_lambdas


def test_the_two_rules_follow_their_definitions():
    _, chosen = sweep_lambda(with_best_at(0.1, 10), centre=1)
    assert chosen["best-mean"].value == 1
    assert chosen["mean-of-best"].value == pytest.approx((0.1 + 10) / 2)


@pytest.mark.parametrize("best", [1e-5, 3.16e-4, 0.316, 3.16e4, 1e6])
def test_the_grid_reaches_a_distant_optimum(best):
    grid, chosen = sweep_lambda(with_best_at(best), centre=1)
    assert chosen["best-mean"].value == pytest.approx(best)
    assert [trial.value for trial in grid] == sorted({trial.value for trial in grid})


def test_the_grid_grows_at_most_twice():
    grid, _ = sweep_lambda(with_best_at(1e-30), centre=1)
    assert len(grid) == 6 + 2 * 2 + 2


def test_a_flat_curve_keeps_the_default():
    grid, chosen = sweep_lambda(lambda lambdas: [Trial(lam, 0, 0, [1.0]) for lam in lambdas], 0.2)
    assert chosen["best-mean"].value == 0.2
    assert len(grid) == 6 + 2
