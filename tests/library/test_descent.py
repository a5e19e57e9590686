"""Projected gradient descent: its losses, its projectors and its theory."""

import numpy as np
import pytest
import torch

from ganprior import diagnose, simulate, solve
from ganprior.errors import NotApplicable
from ganprior.objectives.latent import LatentObjective
from ganprior.operators import Function, Identity, Matrix, Sigmoid
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.rows import differentiate
from ganprior.solvers.descent import layer_by_layer
from lightning_modules.evaluation.metrics import psnr


@pytest.fixture
def planted(prior, random):
    return prior(torch.randn(7, prior.latent_dim, generator=random))


@pytest.mark.parametrize(
    ("problem", "solver", "options"),
    [
        ("sinusoid", "pgd", {}),
        ("sigmoid", "pgd", {}),
        ("phase-retrieval", "phase-pgd", {}),
        ("phase-retrieval", "phase-pgd", {"complex": True}),
    ],
)
def test_descent_recovers_planted_digits(
    problem, solver, options, prior, planted, assert_recovered
):
    y, operator = simulate(problem, planted, m=200, noise=0, **options)
    assert_recovered(solve(y, operator, prior, solver, lam=1e-5).x, planted, 44, 68)


def test_the_sigmoids_loss_has_the_published_gradient(digits, random):
    matrix, x = Matrix.gaussian(30, 784), digits[:2]
    y = torch.rand(2, 30, generator=random)
    _, gradient = differentiate(lambda x: Sigmoid(matrix).matched_loss(x, y), x)
    torch.testing.assert_close(2 * gradient.flatten(1), (matrix(x).sigmoid() - y) @ matrix.matrix)
    assert Sigmoid(matrix).matched_loss(x, matrix(x).sigmoid()).abs().max() < 1e-4


def test_the_encoder_projects_and_learned_pgd_descends(
    prior, colour_prior, planted, assert_recovered
):
    assert_recovered(prior(prior.encoder(planted)), planted, 17, 20.5)
    y, operator = simulate("sensing", planted, m=200)
    assert_recovered(solve(y, operator, prior, "learned-pgd").x, planted, 17, 20)
    with pytest.raises(NotApplicable, match="an encoder"):
        solve(torch.ones(1, 3, 12, 12), Identity(), colour_prior, "learned-pgd")


def test_learned_pgd_shortens_its_step_under_few_measurements(faces, random):
    x = faces(torch.randn(1, faces.latent_dim, generator=random))
    assert psnr(solve(*simulate("sensing", x, m=100), faces, "learned-pgd").x, x) > 18


def test_layerwise_inversion_is_exact_for_expanding_layers(random):
    torch.manual_seed(0)
    layers = torch.nn
    generator = layers.Sequential(
        *(layers.Linear(4, 24), layers.ReLU(), layers.Linear(24, 120), layers.ReLU()),
        *(layers.Linear(120, 784), layers.Sigmoid(), layers.Unflatten(1, (1, 28, 28))),
    )
    expanding = Prior(generator=generator, latent_dim=4)
    z, elsewhere = torch.randn(2, 5, 4, generator=random)
    problem = Problem.of(expanding(z), Identity(), expanding)
    found = layer_by_layer(LatentObjective(problem, expanding), {"point": elsewhere})
    torch.testing.assert_close(found["point"], z, atol=1e-3, rtol=0)


def test_layerwise_improves_on_its_start_and_needs_a_fully_connected_generator(
    prior, colour_prior, planted
):
    y, operator = simulate("sensing", planted[:3], m=200)
    still = solve(y, operator, prior, "layerwise", lam=1e9)
    gains = still.residual - solve(y, operator, prior, "layerwise").residual
    assert gains.min() > -1e-3 and gains.mean() > 0.005
    with pytest.raises(NotApplicable, match="fully connected"):
        solve(torch.ones(1, 3, 12, 12), Identity(), colour_prior, "layerwise")


def test_the_constants_of_a_scaled_identity_are_its_gain(prior):
    found = diagnose(Function(lambda x: 3 * x), prior, steps=2)
    np.testing.assert_allclose(found[:3], 9, rtol=1e-3)
    assert found.rate == pytest.approx(0, abs=1e-3)


def test_the_measured_constants_bracket_one_and_set_a_step_that_converges(prior, planted):
    matrix = Matrix.gaussian(400, 784)
    found = diagnose(matrix, prior, steps=4)
    assert found.srec == pytest.approx(found.convexity, rel=1e-3)
    assert 1 / (2 * found.srec) < found.step_size < 1 < 1 / found.srec
    assert found.losses[-1] < found.predicted[-1] < 1
    stepped, stalled = (
        psnr(solve(matrix(planted), matrix, prior, "pgd", step_size=step).x, planted)
        for step in (found.step_size, 1e-9)
    )
    assert stepped.min() > 35 and stalled.max() < 25
