"""Tomography against scikit-image, MRI against NumPy, and deepinv's less usual physics."""

import deepinv
import numpy as np
import pytest
import torch
from skimage.data import camera, shepp_logan_phantom
from skimage.transform import iradon, radon, resize

from ganprior import InputError, Prior, simulate, solve
from ganprior.operators import Fourier, Identity, Mask, Radon
from ganprior.operators.fourier import coil_ring
from lightning_modules.evaluation.metrics import psnr

ANY_SIZE = Prior(denoiser=lambda x, sigma: x)


def phantom(*size):
    return torch.tensor(resize(shepp_logan_phantom(), size, anti_aliasing=True)).float()[None, None]


@pytest.mark.filterwarnings("ignore:Radon transform")
@pytest.mark.parametrize(
    ("size", "circle"), [((16, 16), True), ((17, 17), True), ((16, 16), False), ((9, 14), False)]
)
def test_the_sinogram_is_that_of_scikit_image(size, circle, random):
    x, angles = torch.rand(2, 3, *size, generator=random), [0, 45, 90, 17.3, -60, 250]
    expected = radon(x[1, 2].double().numpy(), angles, circle)
    np.testing.assert_allclose(Radon(angles, circle)(x)[1, 2], expected, atol=3e-5)


@pytest.mark.parametrize("circle", [True, False])
@pytest.mark.parametrize("turn", [180, 360])
def test_fbp_is_that_of_scikit_image(circle, turn):
    angles = np.arange(40) * turn / 40
    y = Radon(angles, circle)(phantom(48, 48))
    expected = iradon(y[0, 0].double().numpy(), angles, circle=circle).clip(0, 1)
    found = solve(y, Radon(angles, circle), ANY_SIZE, "fbp").x[0, 0]
    # The very corners lie at the end of the detector, which scikit-image cuts off sharply.
    np.testing.assert_allclose(found[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1e-4)


def test_an_offset_axis_shifts_the_sinogram():
    x, angles = torch.nn.functional.pad(phantom(16, 16), [6] * 4), np.arange(0, 180, 9)
    centred, moved = Radon(angles), Radon(angles, offset=2)
    torch.testing.assert_close(moved(x), centred(x).roll(2, 2), atol=1e-5, rtol=0)
    found, expected = (solve(each(x), each, ANY_SIZE, "fbp").x for each in (moved, centred))
    torch.testing.assert_close(found[..., 6:-6, 6:-6], expected[..., 6:-6, 6:-6], atol=1e-5, rtol=0)


def test_fbp_weighs_uneven_views_by_their_gaps():
    x, even = phantom(48, 48), np.arange(60) * 3.0
    operators = Radon(even), Radon(np.r_[even[:20] + 1, even, even[:20] + 2])
    few, more = (psnr(solve(each(x), each, ANY_SIZE, "fbp").x, x) for each in operators)
    assert more > few - 0.1


def test_a_simulated_scan_knows_its_size():
    x = phantom(20, 31)
    assert psnr(solve(*simulate("ct", x, views=40, noise=0), ANY_SIZE, "tv").x, x) > 45


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Radon([]), "angles must be"),
        (lambda: Radon([0, np.nan]), "angles must be"),
        (lambda: Radon([0])(torch.ones(1, 1, 4, 5)), "needs circle=False"),
        (lambda: Radon(range(1000))(torch.ones(1, 1, 512, 512)), "at most 134,217,728"),
        (lambda: Fourier(Mask(torch.ones(4, 4)), torch.ones(4, 4)), "coils must be"),
        (lambda: simulate("mri", torch.ones(1, 3, 8, 8), coils=2), "grey or complex"),
    ],
)
def test_bad_geometry_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_fbp_needs_a_sinogram(prior, digits):
    with pytest.raises(InputError, match="a sinogram"):
        solve(digits[:1], Identity(), prior, "fbp")


@pytest.mark.parametrize("centred_frequencies", [True, False])
@pytest.mark.parametrize("centred_image", [True, False])
def test_k_space_is_that_of_numpy(centred_frequencies, centred_image, random):
    x, mask = torch.rand(2, 1, 7, 10, generator=random), torch.rand(7, 10, generator=random) > 0.5
    coils = torch.randn(2, 3, 7, 10, dtype=torch.cfloat, generator=random)
    k = (x * coils).numpy()
    k = np.fft.fft2(np.fft.ifftshift(k, (2, 3)) if centred_image else k, norm="ortho")
    k = mask.numpy() * (np.fft.fftshift(k, (2, 3)) if centred_frequencies else k)
    operator = Fourier(Mask(mask), coils, centred_frequencies, centred_image)
    np.testing.assert_allclose(operator(x), k, atol=1e-5)
    np.testing.assert_allclose(operator.take(torch.tensor([1]))(x[1:]), k[1:], atol=1e-5)


def test_coils_make_up_for_missing_lines():
    x = phantom(32, 32)
    one, eight = (
        psnr(solve(*simulate("mri", x, coils=coils, noise=0), ANY_SIZE, "tv").x, x)
        for coils in (1, 8)
    )
    assert eight > one + 2.5
    whole = simulate("mri", x, coils=8, share=1, noise=0)
    torch.testing.assert_close(solve(*whole, ANY_SIZE, "zero-filled").x, x)


SHAPE, physics = (1, 28, 28), deepinv.physics
HALF = (torch.rand(28, 28, generator=torch.Generator().manual_seed(0)) > 0.5).float()


def two_channels(x):
    return torch.cat([x, 0 * x], 1)


PHYSICS = {
    "complex": (
        lambda: physics.CompressedSensing(99, SHAPE, dtype=torch.cfloat),
        torch.Tensor.cfloat,
    ),
    "phase retrieval": (lambda: physics.RandomPhaseRetrieval(400, SHAPE), torch.Tensor.cfloat),
    "stacked": (
        lambda: physics.Inpainting(SHAPE, HALF).stack(physics.CompressedSensing(50, SHAPE)),
        torch.clone,
    ),
    "sensor": (
        lambda: physics.Inpainting(SHAPE, HALF, sensor_model=lambda y: (2 * y).tanh() / 3),
        torch.clone,
    ),
    "rounding sensor": (
        lambda: physics.Inpainting(SHAPE, HALF, sensor_model=lambda y: (255 * y).round() / 255),
        torch.clone,
    ),
    "mri": (lambda: physics.MRI(HALF), two_channels),
    "coils": (lambda: physics.MultiCoilMRI(HALF, coil_ring(28, 28, 4)), two_channels),
}


@pytest.mark.parametrize("name", PHYSICS)
@pytest.mark.slow(except_for=["complex", "phase", "stacked", "[sensor", "mri", "coils"])
def test_a_planted_digit_is_found_under_a_physics(name, prior, random):
    torch.manual_seed(0)
    x, (make, form) = prior(torch.randn(2, prior.latent_dim, generator=random)), PHYSICS[name]
    model = make()
    assert psnr(solve(model(form(x)), model, prior, "map").x, x).min() > 40


def test_spikes_in_k_space_are_no_phase(random):
    x = torch.tensor(camera()[100:148, 200:248])[None, None] / 255
    y, operator = simulate("mri", x)
    spikes = (torch.rand(y.shape, generator=random) < 0.1) & (y != 0)
    y = y + spikes * y.abs().max() * torch.randn(y.shape, generator=random, dtype=y.dtype)
    assert operator.calibrated(y, x.shape[1:]) is operator
