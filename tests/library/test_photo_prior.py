"""`auto` under the bundled prior for photographs, on pictures from scikit-image."""

import pytest
import torch
from scipy.ndimage import median_filter
from skimage import data
from skimage.restoration import inpaint_biharmonic

from ganprior import InputError, load_prior, solve
from ganprior.operators import Identity, Mask
from ganprior.posterior.impulses import median_of_nine
from ganprior.posterior.noise_level import noise_beside_texture
from ganprior.priors import bundled_priors
from lightning_modules.evaluation.metrics import psnr

ASTRONAUT = torch.tensor(data.astronaut()).permute(2, 0, 1)[None] / 255
FACE, BADGE = ASTRONAUT[..., 88:136, 196:244], ASTRONAUT[..., 340:396, 140:196]


@pytest.fixture(scope="module")
def photo():
    return load_prior("photo")


def test_it_is_small_frozen_and_has_a_card(photo):
    path = bundled_priors()["photo"]
    assert path.stat().st_size < 9e6 and path.with_suffix(".md").exists()
    assert not any(weight.requires_grad for weight in photo.parameters())


def test_fine_colour_beside_a_hole_does_not_diverge(photo):
    known = torch.ones(56, 56, dtype=torch.bool)
    known[:, 26:29] = False
    y = BADGE * known
    remedy = torch.tensor(inpaint_biharmonic(y[0].numpy(), ~known.numpy(), channel_axis=0))
    # On such saturated detail biharmonic inpainting is ahead. Divergence costs over 7 dB.
    assert psnr(solve(y, Mask(known), photo).x, BADGE) > psnr(remedy[None], BADGE) - 2.5


@pytest.mark.parametrize(
    ("sensor", "inverse", "noise", "gain"),
    [
        (torch.square, lambda y: y.relu().sqrt(), 0.02, 2.8),
        (lambda x: (2 * x).tanh(), lambda y: y.clamp(0, 0.99).atanh() / 2, 0.02, 5.5),
        (lambda x: 255 * x, lambda y: y / 255, 10, 3.8),
    ],
)
def test_a_sensor_is_undone_better_than_by_its_inverse(sensor, inverse, noise, gain, photo, random):
    y = sensor(FACE) + noise * torch.randn(FACE.shape, generator=random)
    solution = solve(y, sensor, photo)
    assert psnr(solution.x, FACE) > psnr(inverse(y).clamp(0, 1), FACE) + gain
    assert solution.noise.item() == pytest.approx(noise, rel=0.25)


def test_texture_is_not_taken_for_noise(random):
    grass = torch.tensor(data.grass()[:128, :128]).expand(1, 3, -1, -1) / 255
    y = grass + 0.02 * torch.randn(grass.shape, generator=random)
    assert noise_beside_texture(y).item() == pytest.approx(0.02, rel=0.05)


def test_the_quick_median_is_that_of_scipy(random):
    y = torch.rand(2, 3, 9, 12, generator=random)
    assert (median_of_nine(y).numpy() == median_filter(y, 3, axes=(2, 3), mode="nearest")).all()


def test_channels_last_are_refused(photo):
    with pytest.raises(InputError, match="channels go first"):
        solve(FACE.permute(0, 2, 3, 1), Identity(), photo)


def test_a_tiny_image_is_denoised_too(digits, random):
    x = 0.2 + 0.6 * digits[:4]
    y = (x + 0.1 * torch.randn(x.shape, generator=random)).clamp(0, 1)
    assert psnr(solve(y, Identity(), load_prior("photo")).x, x).mean() > 28
