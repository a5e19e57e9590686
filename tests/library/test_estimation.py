"""`map` with unknown parameters, other noise, quantisers and mixtures."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.optimize
import scipy.stats
import torch

from ganprior import InputError, operators, simulate, solve
from ganprior.errors import NotApplicable
from ganprior.objectives.likelihoods import log_normal_mass
from ganprior.operators import Identity, LinearParametric, Parametric, Quantise
from ganprior.priors import Product
from ganprior.simulation import find_simulation
from lightning_modules.evaluation.metrics import psnr

NOTHING = torch.empty(0)


def plant(prior, count, random):
    return prior(torch.randn(count, prior.latent_dim, generator=random))


def test_blur_matches_scipy(random):
    x, kernels = torch.rand(2, 3, 9, 11, generator=random), torch.rand(2, 3, 5, generator=random)
    expected = [
        scipy.ndimage.convolve(a, k[None], mode="nearest") for a, k in zip(x, kernels, strict=True)
    ]
    np.testing.assert_allclose(operators.blur(kernels)(x), expected, atol=1e-5)


def test_simulated_kernels_obey_what_the_blind_operator_assumes(digits):
    kernels = find_simulation("deblur").operator(digits[:9], list("abcdefghi"), 0).per_image
    blind = operators.blind_blur()
    assert kernels.min() >= 0
    assert not torch.allclose(kernels, kernels.flip(1, 2), atol=0.01)
    np.testing.assert_allclose(kernels.flatten(1) @ blind.invariants.T, [[1, 0, 0]] * 9, atol=1e-5)
    y = operators.blur(kernels)(digits[:9])
    np.testing.assert_allclose(blind.estimate(digits[:9], y, NOTHING), kernels, atol=2e-3)


def test_eliminated_parameters_match_scipys_least_squares(random):
    x, y = torch.rand(4, 6, 30, generator=random), torch.randn(4, 30, generator=random)

    def combine(x, alpha):
        return (alpha[..., None] * x).sum(1)

    free = LinearParametric(combine, torch.ones(6)).estimate(x, y, NOTHING)
    held = LinearParametric(combine, torch.ones(6), nonnegative=True).estimate(x, y, NOTHING)
    for row in range(4):
        np.testing.assert_allclose(free[row], np.linalg.lstsq(x[row].T, y[row])[0], atol=1e-4)
        np.testing.assert_allclose(held[row], scipy.optimize.nnls(x[row].T, y[row])[0], atol=1e-3)


@pytest.mark.parametrize(
    "problem", ["deblur", "blind-deblur", "sinusoid", "sigmoid", "phase-retrieval"]
)
@pytest.mark.slow(except_for=["[deblur", "sin", "sig", "phase"])
def test_map_recovers_planted_digits(problem, prior, random, assert_recovered):
    x = plant(prior, 5, random)
    y, operator = simulate(problem, x, noise=0, **{} if "deblur" in problem else {"m": 200})
    assert_recovered(solve(y, operator, prior, "map").x, x, 85, 95)


@pytest.mark.parametrize("problem", ["separate", "blind-separate", "separate-nonlinear"])
@pytest.mark.slow(except_for=["[separate"])
def test_map_separates_planted_digits(problem, prior, random, assert_recovered):
    pairs = plant(Product(prior, prior), 5, random)
    solution = solve(*simulate(problem, pairs, noise=0), (prior, prior), "map")
    assert solution.x.shape == (5, 2, 1, 28, 28)
    assert_recovered(solution.x, pairs, 88, 94)


def test_a_mixture_may_have_priors_of_different_shapes(
    prior, colour_prior, random, assert_recovered
):
    pairs = plant(Product(colour_prior, prior), 3, random)
    assert pairs.shape == (3, 2, 3, 28, 28)
    solution = solve(*simulate("separate", pairs, noise=0), (colour_prior, prior), "map")
    assert_recovered(solution.x[:, 1], pairs[:, 1], 24, 60)


def test_blind_colourisation_finds_each_images_weights(colour_prior, random):
    x, weights = (
        plant(colour_prior, 3, random),
        torch.tensor([[0.3, 0.6, 0.1], [0.5, 0.2, 0.3], [0.2, 0.2, 0.6]]),
    )
    solution = solve(operators.grey(weights)(x), operators.blind_grey(), colour_prior, "map")
    assert (solution.alpha - weights).abs().max() < 0.002


def test_a_users_parameters_are_searched_with_z(prior, random):
    def exposure(x, alpha):
        return torch.tanh(alpha.view(-1, 1, 1, 1) * x)

    x, gains = plant(prior, 5, random), torch.linspace(0.6, 1.8, 5)
    solution = solve(exposure(x, gains), Parametric(exposure, torch.tensor(1.0)), prior, "map")
    assert (solution.alpha / gains - 1).abs().max() < 0.001


def test_the_noise_level_is_estimated(prior, random):
    x, deviations = plant(prior, 3, random), torch.tensor([0.05, 0.1, 0.3])
    noise = deviations.view(3, 1, 1, 1) * torch.randn(x.shape, generator=random)
    np.testing.assert_allclose(
        solve(x + noise, Identity(), prior, "map").noise, deviations, rtol=0.15
    )


def test_laplace_and_a_users_noise_resist_outliers(prior, random):
    x = plant(prior, 5, random)
    y = x + 3 * (torch.rand(x.shape, generator=random) < 0.1)
    gaussian, laplace, cauchy = (
        psnr(solve(y, Identity(), prior, "map", noise=noise).x, x)
        for noise in ("gaussian", "laplace", lambda r: (10 * r).square().log1p().sum(1))
    )
    assert (laplace.minimum(cauchy) > gaussian + 15).all()


def test_a_users_latent_density_replaces_the_normal(prior, digits):
    y, operator = simulate("sensing", digits[:2], m=30)
    normal = solve(y, operator, prior, "map", latent_density=lambda z: -z.square().sum(1) / 2)
    assert psnr(normal.x, solve(y, operator, prior, "map").x).min() > 35
    narrow = solve(
        y, operator, prior, "map", latent_density=lambda z: -1e3 * (z - 1).square().sum(1)
    )
    assert (narrow.z - 1).abs().max() < 0.1


def test_the_mass_of_a_bin_matches_scipy_and_has_a_slope_in_both_tails():
    low = torch.tensor([-1.0, 0.5, 12.0, -13.0, -900.0, 2.0, 500.0, -1e5], requires_grad=True)
    high = low + torch.tensor([2.0, 0.1, 1.0, 1.0, 901.0, 900.0, 3.0, 10.0])
    mass, normal = log_normal_mass(low, high), scipy.stats.norm
    a, b = low.detach().double()[:6], high.detach().double()[:6]
    expected = np.log(np.where(a > 0, normal.sf(a) - normal.sf(b), normal.cdf(b) - normal.cdf(a)))
    np.testing.assert_allclose(mass.detach()[:6], expected, rtol=1e-3)
    (slope,) = torch.autograd.grad(mass.sum(), low)
    assert slope.isfinite().all()
    assert slope[6] < 0 < slope[7]


@pytest.mark.parametrize("levels", [2, 3, 5])
def test_a_dequantised_image_quantises_back(levels, prior, random):
    quantiser, x = Quantise(levels), plant(prior, 24, random)
    y = quantiser(x)
    assert len(y.unique()) == levels
    solution = solve(y, quantiser, prior, "map")
    assert torch.equal(quantiser(solution.x), y)
    assert (quantiser(prior(solution.z)) == y).float().mean() > 0.95
    assert psnr(solution.x, x).mean() > psnr(y, x).mean() + 2


def test_a_threshold_is_estimated_with_the_image(colour_prior, random):
    x = plant(colour_prior, 3, random)
    y = operators.Binarise(operators.grey()(x).flatten(1).median(1).values)(x)
    solution = solve(y, operators.BlindBinarise(), colour_prior, "map")
    assert (operators.Binarise(solution.alpha)(colour_prior(solution.z)) == y).float().mean() > 0.9


@pytest.mark.parametrize(
    ("problem", "solver", "options", "reason"),
    [
        ("blind-deblur", "csgm", {}, "no unknowns"),
        ("blind-deblur", "map", {"noise": "laplace"}, "only in Gaussian noise"),
        ("sinusoid", "tv", {}, "a linear operator"),
        ("denoise", "harmonic", {}, "a mask"),
        ("sensing", "phase-pgd", {}, "magnitude"),
        ("phase-retrieval", "pgd", {}, "phases"),
    ],
)
def test_a_solver_that_cannot_serve_says_why(problem, solver, options, reason, prior, digits):
    with pytest.raises(NotApplicable, match=reason):
        solve(*simulate(problem, digits[:1]), prior, solver, **options)


def test_mistaken_problems_are_named(prior, digits):
    with pytest.raises(InputError, match="3 channels"):
        simulate("colorize", digits[:1])
    with pytest.raises(InputError, match="pair of priors"):
        solve(digits[:1], operators.blind_mixture(), prior)
    with pytest.raises(InputError, match="must be odd"):
        operators.blur(torch.ones(4, 4))
    with pytest.raises(InputError, match="no option 'nois'"):
        solve(digits[:1], Identity(), prior, "map", nois="laplace")


def test_shrinkage_is_a_ridge_in_proportion_to_the_misfit(random):
    x, y = torch.rand(1, 2, 30, generator=random), torch.rand(1, 30, generator=random)
    shrunk = LinearParametric(lambda x, a: (a[..., None] * x).sum(1), torch.ones(2), shrinkage=4)
    columns, target = x[0].T.numpy(), y[0].numpy()
    root = (4 * np.linalg.lstsq(columns, target)[1][0]) ** 0.5
    expected = np.linalg.lstsq(np.vstack([columns, root * np.eye(2)]), np.r_[target, root, root])[0]
    np.testing.assert_allclose(shrunk.estimate(x, y, NOTHING)[0], expected, atol=1e-4)
    np.testing.assert_allclose(shrunk.estimate(x, x[:, 0], NOTHING), [[1, 0]], atol=1e-4)


def test_a_users_mistaken_functions_are_refused(prior, digits):
    def offset(x, alpha):
        return x + alpha.view(-1, 1, 1, 1)

    with pytest.raises(InputError, match="noise must be a function that gives one value for each"):
        solve(digits[:2], Identity(), prior, "map", noise=lambda r: r.square().sum())
    with pytest.raises(InputError, match="latent_density must be a function"):
        solve(digits[:2], Identity(), prior, "map", latent_density="laplace")
    with pytest.raises(InputError, match="not linear in α"):
        solve(digits[:2], LinearParametric(offset, torch.zeros(1)), prior)
    with pytest.raises(NotApplicable, match="a linear operator"):
        solve(digits[:2], operators.Function(offset, torch.tensor([0, 0.3])), prior, "gaussian")


def test_saturated_colours_are_moved_into_their_bin(random):
    x, y = (torch.rand(2, channels, 6, 6, generator=random).round() for channels in (3, 1))
    binarise = operators.Binarise(0.6)
    assert torch.equal(binarise(binarise.keep_known(x, y)), y)
