"""Solvers against closed forms, under a prior for which every posterior is Gaussian.

Images are a mean plus independent DCT coefficients. The generator is linear and makes the strongest
few, and the denoiser is the exact Wiener filter.
"""

import numpy as np
import pytest
import scipy.fft
import scipy.optimize
import torch
from torch import nn

from ganprior import solve
from ganprior.operators import Downsample, Identity, Mask, Matrix, blur
from ganprior.priors import Gaussian, Prior

SIDE, LATENTS = 12, 6
SHAPE, N = (1, SIDE, SIDE), SIDE**2
MEAN = np.full(N, 0.5)
WAVES = scipy.fft.idctn(np.eye(N).reshape(N, SIDE, SIDE), axes=(1, 2), norm="ortho").reshape(N, N)
DEVIATIONS = 0.4 * (1 + np.hypot(*np.indices((SIDE, SIDE)))).ravel() ** -1.5
STRONGEST = np.argsort(-DEVIATIONS, kind="stable")[:LATENTS]
FACTORS = DEVIATIONS[STRONGEST, None] * WAVES[STRONGEST]
COVARIANCE = (WAVES.T * DEVIATIONS**2) @ WAVES

# An operator, and the deviation of its noise.
CASES = {
    "denoise": (Identity(), 0.03),
    "sensing": (Matrix.gaussian(60, N), 0.01),
    "noisy sensing": (Matrix.gaussian(100, N), 0.03),
    "mask": (Mask(np.random.default_rng(0).random((SIDE, SIDE)) > 0.5), 0.01),
    "super-resolve": (Downsample(2), 0.01),
    "blur": (blur(torch.ones(3, 3) / 9), 0.01),
}


def wiener(noisy, sigma):
    kept = DEVIATIONS**2 / (DEVIATIONS**2 + sigma.numpy()[:, None] ** 2)
    return images(MEAN + (kept * ((noisy.flatten(1).numpy() - MEAN) @ WAVES.T)) @ WAVES)


def images(rows):
    return torch.tensor(rows).float().view(-1, *SHAPE)


@pytest.fixture(scope="module")
def linear_prior():
    layer, rest = nn.Linear(LATENTS, N), DEVIATIONS.copy()
    layer.load_state_dict({"weight": torch.tensor(FACTORS.T), "bias": torch.tensor(MEAN)})
    rest[STRONGEST] = 0
    gaussian = Gaussian(images(MEAN)[0], torch.tensor(FACTORS), images(rest**2))
    generator = nn.Sequential(layer, nn.Unflatten(1, SHAPE))
    return Prior(generator=generator, latent_dim=LATENTS, gaussian=gaussian, denoiser=wiener)


class Case:
    """Sixteen images from the prior, their measurements, and the exact posterior."""

    def __init__(self, name):
        self.operator, self.noise = CASES[name]
        draws = np.random.default_rng(1)
        self.x = images(MEAN + (DEVIATIONS * draws.normal(size=(16, N))) @ WAVES)
        clean = self.operator(self.x)
        self.y = clean + self.noise * torch.tensor(draws.normal(size=clean.shape)).float()
        matrix = self.operator(images(np.eye(N))).flatten(1).T.double().numpy()
        observed = matrix.any(1)
        self.matrix = matrix = matrix[observed]
        self.surprise = self.y.flatten(1).numpy()[:, observed] - matrix @ MEAN
        measured = matrix @ COVARIANCE @ matrix.T + self.noise**2 * np.eye(len(matrix))
        gain = np.linalg.solve(measured, matrix @ COVARIANCE).T
        self.mean = images(MEAN + self.surprise @ gain.T)
        self.deviation = images(np.diag(COVARIANCE - gain @ matrix @ COVARIANCE) ** 0.5)
        # Known pixels are put back as they were measured, so only the others are compared.
        self.free = ~self.operator.known[0] if name == "mask" else torch.ones(SHAPE, dtype=bool)

    def size(self, values):
        """The root mean square, in posterior deviations."""
        return (
            values[:, self.free].square().mean() / self.deviation[:, self.free].square().mean()
        ) ** 0.5


@pytest.mark.parametrize("name", CASES)
def test_gaussian_is_the_posterior_mean(name, linear_prior):
    case = Case(name)
    found = solve(case.y, case.operator, linear_prior, "gaussian", lam=case.noise**2).x
    assert case.size(found - case.mean) < 0.002


@pytest.mark.parametrize("name", CASES)
def test_map_is_the_ridge_solution_at_its_own_noise_level(name, linear_prior):
    """log‖r‖² + ‖z‖²/N is least at the ridge solution whose λ is ‖r‖²/N."""
    case = Case(name)
    solution, design = solve(case.y, case.operator, linear_prior, "map"), case.matrix @ FACTORS.T

    def ridge(variance, surprise):
        return np.linalg.solve(design.T @ design + variance * np.eye(LATENTS), design.T @ surprise)

    def mean_square(variance, surprise):
        return np.mean((surprise - design @ ridge(variance, surprise)) ** 2)

    for z, noise, surprise in zip(solution.z, solution.noise, case.surprise, strict=True):
        variance = scipy.optimize.fixed_point(mean_square, 0.0, (surprise,), method="iteration")
        np.testing.assert_allclose(z, ridge(variance, surprise), atol=0.005)
        assert noise == pytest.approx(variance**0.5, rel=0.001)


@pytest.mark.parametrize(
    ("solver", "search"), [("csgm", "fast"), ("csgm", "paper"), ("pgd", "fast")]
)
def test_a_latent_penalty_gives_the_ridge_solution(solver, search, linear_prior):
    case, lam = Case("sensing"), 0.003
    design = case.matrix @ FACTORS.T
    expected = np.linalg.solve(
        design.T @ design + lam * np.eye(LATENTS), (case.surprise @ design).T
    )
    found = solve(case.y, case.operator, linear_prior, solver, lam=lam, search=search).z
    np.testing.assert_allclose(found, expected.T, atol=0.02)


def test_shahs_schedule_is_ten_steps_from_a_black_image(linear_prior):
    case, lam, step = Case("sensing"), 0.003, 0.5
    projection = np.linalg.solve(FACTORS @ FACTORS.T + step * lam * np.eye(LATENTS), FACTORS).T
    x = np.zeros((16, N))
    for _ in range(10):
        z = (x + step * (case.y.numpy() - x @ case.matrix.T) @ case.matrix - MEAN) @ projection
        x = MEAN + z @ FACTORS
    options = {"lam": lam, "search": "paper", "step_size": step}
    np.testing.assert_allclose(
        solve(case.y, case.operator, linear_prior, "pgd", **options).z, z, atol=0.02
    )


@pytest.mark.parametrize(
    ("name", "distance"),
    [
        ("denoise", 0.1),
        ("sensing", 0.25),
        ("noisy sensing", 0.15),
        ("mask", 0.35),
        ("super-resolve", 0.27),
        ("blur", 0.35),
    ],
)
def test_auto_is_near_the_posterior_mean_and_deviation(name, distance, linear_prior):
    """At a distance d from the mean, the squared error is 1 + d² times the least possible."""
    case = Case(name)
    solution = solve(case.y, case.operator, linear_prior, samples=1)
    assert case.size(solution.x - case.mean) < distance
    assert 0.9 < case.size(solution.deviation) < 1.25
    held = ((solution.x - case.x).abs() < 1.645 * solution.deviation)[:, case.free]
    assert 0.83 < held.float().mean() < 0.95
