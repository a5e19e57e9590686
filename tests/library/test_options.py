"""Solvers are values, whose fields the options of `solve` replace."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
import torch

from ganprior import InputError, simulate, solve
from ganprior.solvers import LatentSearch, Search, preset


@pytest.fixture(scope="module")
def sensed(digits):
    return simulate("sensing", digits[:2])


def objective(z, y, operator, prior, lam=0.1):
    return (y - operator(prior(z))).square().sum(1) + lam * z.square().sum(1)


def test_a_name_is_a_preset_and_an_option_replaces_its_field(sensed, prior):
    options, csgm = (
        {"steps": 5, "restarts": 3, "learning_rate": 0.05},
        preset("csgm", prior, "paper"),
    )
    named = solve(*sensed, prior, "csgm", search="paper", **options)
    assert torch.equal(named.z, solve(*sensed, prior, replace(csgm, **options)).z)
    assert named.steps.tolist() == [5, 5]
    with pytest.raises(FrozenInstanceError):
        csgm.steps = 5


def test_restarts_is_the_number_of_starts(sensed, prior):
    rows = []

    def data(x, problem):
        rows.append(len(x))
        return problem.residual(x).square().sum(1)

    solve(*sensed, prior, LatentSearch(data=data), steps=1, restarts=6)
    assert max(rows) == 2 * 6


def test_start_rate_and_history_are_those_of_a_loop_by_hand(sensed, prior, random):
    start = torch.randn(2, prior.latent_dim, generator=random)
    z, values = start.clone().requires_grad_(), []
    adam = torch.optim.Adam([z], 0.07)
    for _ in range(8):
        adam.zero_grad()
        objective(z, *sensed, prior).sum().backward()
        adam.step()
        values.append(objective(z, *sensed, prior).detach())
    found = solve(*sensed, prior, "csgm", start=start, steps=8, learning_rate=0.07, history=True)
    expected = torch.stack(values, 1).cummin(1).values
    torch.testing.assert_close(found.history, expected, rtol=1e-4, atol=0)
    assert found.method == ("adam", "adam")


@pytest.mark.parametrize(
    ("solver", "method"), [("map", "bfgs"), ("pgd", "projected-gradient"), ("tv", "primal-dual")]
)
def test_the_history_has_a_column_for_each_step(solver, method, sensed, prior):
    solution = solve(*sensed, prior, solver, steps=20, history=True)
    assert solution.history.shape == (2, 20) and solution.method == (method,) * 2
    assert (solution.history.diff() <= 0).all()
    assert (solution.history[:, -1] < solution.history[:, 0]).all()


def test_auto_names_each_images_route(prior, digits, random):
    planted = prior(torch.randn(1, prior.latent_dim, generator=random))
    y, operator = simulate("sensing", torch.cat([digits[:1], planted]), m=200, noise=0)
    assert solve(y, operator, prior).method == ("message-passing", "generator")


def test_a_function_is_a_solver_and_gets_the_options(sensed, prior):
    def back_projection(y, operator, prior, shape, scale=1.0):
        return scale * operator.adjoint(y, shape)

    (y, operator), solution = sensed, solve(*sensed, prior, back_projection, scale=0.2)
    torch.testing.assert_close(solution.x.flatten(1), (0.2 * y @ operator.matrix).clamp(0, 1))
    assert solution.method == ("back_projection",) * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stepz": 3}, "no option 'stepz'; it takes lam, search"),
        ({"steps": 0}, "steps must be a positive whole number"),
        ({"start": torch.zeros(3, 20)}, r"start must be finite, \(2, 20\)"),
        ({"search": Search(steps=3, starts="randon")}, "did you mean random"),
    ],
)
def test_a_bad_option_is_refused(options, message, sensed, prior):
    with pytest.raises(InputError, match=message):
        solve(*sensed, prior, "csgm", **options)


@pytest.mark.parametrize(
    ("solver", "option", "value"),
    [("auto", "least_noise", float("nan")), ("auto", "least_noise", "0.1"), ("map", "hops", 1.5)],
)
def test_a_bad_number_is_named(solver, option, value, sensed, prior):
    with pytest.raises(InputError, match=f"{option} must be"):
        solve(*sensed, prior, solver, **{option: value})


def test_numpy_integers_serve_as_options(prior, digits):
    y, operator = simulate("sensing", digits[:1], m=np.int64(50))
    assert y.shape == (1, 50)
    assert solve(y, operator, prior, "csgm", steps=np.int64(2)).steps.tolist() == [2]


def test_a_solvers_class_is_refused(sensed, prior):
    with pytest.raises(InputError, match=r"give an instance, such as LatentSearch\(\)"):
        solve(*sensed, prior, LatentSearch)
