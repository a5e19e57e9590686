"""A prior is any set of parts, and the images' shape belongs to the problem."""

import numpy as np
import pytest
import torch
from skimage import data, restoration
from torch import nn

from ganprior import InputError, Prior, Problem, Wrapped, solve
from ganprior.errors import NotApplicable
from ganprior.operators import Downsample, Identity, Mask, Matrix, blur, grey
from lightning_modules.evaluation.metrics import psnr

SHAPE = 3, 24, 36


def chambolle(noisy, sigma):
    """scikit-image's total-variation denoiser."""
    pairs = zip(noisy.numpy(), sigma.tolist(), strict=True)
    return np.stack([restoration.denoise_tv_chambolle(x, s, channel_axis=0) for x, s in pairs])


@pytest.fixture(scope="module")
def photo():
    return torch.tensor(data.chelsea()[100:124, 150:186]).permute(2, 0, 1)[None] / 255


def half_of_the_pixels():
    return Mask(np.random.default_rng(0).random(SHAPE[1:]) > 0.5)


@pytest.mark.parametrize(
    ("operator", "noise", "method", "decibels"),
    [
        (Identity(), 0.1, "plug-and-play", 27.5),
        (half_of_the_pixels(), 0, "plug-and-play", 30),
        (Downsample(2), 0, "plug-and-play", 32),
        (Matrix.gaussian(700, 3 * 24 * 36), 0.01, "message-passing", 31),
    ],
    ids=["denoise", "inpaint", "super-resolve", "sensing"],
)
def test_anyones_denoiser_is_a_prior_for_any_shape(
    operator, noise, method, decibels, photo, random
):
    y = operator(photo)
    y = y + noise * torch.randn(y.shape, generator=random)
    solution = solve(y, operator, Prior(denoiser=chambolle), shape=SHAPE)
    assert solution.x.shape == photo.shape and solution.z is None
    assert solution.method == (method,)
    assert psnr(solution.x, photo) > decibels


@pytest.mark.parametrize(
    ("solver", "absent", "message"),
    [
        ("csgm", ["generator"], "a generator"),
        ("yeh", ["discriminator"], "a discriminator"),
        ("learned-pgd", ["encoder"], "an encoder"),
        ("gaussian", ["gaussian"], "a Gaussian model"),
        ("auto", ["generator", "gaussian", "denoiser"], "a denoiser, a generator or a Gaussian"),
    ],
)
def test_a_missing_part_is_named(solver, absent, message, prior, digits):
    with pytest.raises(NotApplicable, match=f"needs a prior with {message}"):
        solve(digits[:1], Identity(), prior.with_parts(**dict.fromkeys(absent)), solver)


@pytest.mark.parametrize(
    "operator",
    [Identity(), half_of_the_pixels(), Downsample(2), blur(torch.ones(3, 3)), grey(), torch.sin],
    ids=["identity", "mask", "downsample", "blur", "grey", "function"],
)
def test_the_operator_and_y_settle_the_shape(operator, photo):
    for y in operator(photo), operator(photo)[0]:
        assert Problem.of(y, operator, Prior()).shape == SHAPE


def test_a_shape_that_is_open_or_contradicted_is_refused(photo, prior):
    matrix = Matrix.gaussian(10, photo.numel())
    for operator in matrix, lambda x: x.mean(1, keepdim=True):
        with pytest.raises(InputError, match=r"give shape=\(channels, height, width\)"):
            Problem.of(operator(photo), operator, Prior())
    with pytest.raises(InputError, match=r"the prior is for shape \(1, 28, 28\)"):
        Problem.of(matrix(photo), matrix, prior, SHAPE)


def test_a_latent_may_be_as_large_as_stylegans(random):
    """w+ is 18 × 512. Under a linear generator, the answer is the ridge solution."""
    torch.manual_seed(0)
    layer = nn.Linear(18 * 512, 48)
    generator = nn.Sequential(nn.Flatten(), layer, nn.Unflatten(1, (1, 6, 8)))
    prior = Wrapped(generator, (18, 512), (-3, 3))
    x, lam = torch.rand(2, 1, 6, 8, generator=random), 0.003
    solution = solve(x, Identity(), prior, "csgm", lam=lam, tolerance=1e-6)
    design, offset = layer.weight.detach() / 6, layer.bias.detach() / 6 + 0.5
    weights = torch.linalg.solve(design @ design.T + lam * torch.eye(48), (x.flatten(1) - offset).T)
    assert solution.method == ("l-bfgs",) * 2
    torch.testing.assert_close(solution.z, weights.T @ design, atol=0.002, rtol=0)


@pytest.mark.parametrize("denoiser", [lambda x: x, nn.Identity()])
def test_a_denoiser_that_takes_no_sigma_is_refused(denoiser):
    with pytest.raises(InputError, match=r"function of \(x, sigma\)"):
        Prior(denoiser=denoiser)
