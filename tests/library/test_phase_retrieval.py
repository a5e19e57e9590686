import numpy as np
import pytest
import torch
from skimage import data

from ganprior import InputError, Prior, simulate, solve
from ganprior.operators import FourierMagnitude
from lightning_modules.evaluation.metrics import coverage, psnr

PROBLEM = "fourier-phase-retrieval"


@pytest.mark.parametrize(("size", "times"), [((6, 8), 2), ((5, 7), 3)])
def test_the_magnitudes_match_numpy(size, times, random):
    x = torch.rand(2, 3, *size, generator=random)
    expected = abs(np.fft.fft2(x, [times * side for side in size], norm="ortho"))
    np.testing.assert_allclose(FourierMagnitude(times)(x), expected, atol=1e-5)


def test_the_noise_is_a_share_of_each_images_magnitudes(digits):
    x = torch.stack([digits[0], digits[0] / 10])
    y, operator = simulate(PROBLEM, x)
    shares = (y - operator(x)).flatten(1).norm(dim=1) / operator(x).flatten(1).norm(dim=1)
    np.testing.assert_allclose(shares, 0.01, rtol=0.05)


def test_alignment_undoes_a_turn_and_a_shift_but_no_mirroring(digits):
    x = torch.nn.functional.pad(digits[:3], [3] * 4)
    moved = torch.stack([x[0].roll((2, -3), (1, 2)), x[1].flip(1, 2).roll(1, 2), x[2].flip(2)])
    same = (FourierMagnitude().aligned(moved, x) == x).flatten(1).all(1)
    assert same.tolist() == [True, True, False]


def test_hio_recovers_colour_with_every_channel_the_same_way_up():
    x = torch.tensor(data.astronaut()[40:200:10, 150:310:10]).permute(2, 0, 1)[None] / 255
    y, operator = simulate(PROBLEM, x, noise=0)
    found = solve(y, operator, Prior(), "hio")
    assert psnr(operator.aligned(found.x, x), x) > 40
    assert found.status == ("converged",)


def test_hio_says_if_it_does_not_fit_and_what_it_needs(prior, digits):
    found = solve(*simulate(PROBLEM, digits[:1]), prior, "hio", steps=2, restarts=3)
    assert found.status == ("step-limit",) and found.steps == 6
    with pytest.raises(InputError, match="FourierMagnitude"):
        solve(*simulate("denoise", digits[:1]), prior, "hio")


def test_auto_recovers_digits_from_the_generators_start(prior, digits, assert_recovered):
    x = digits[:4]
    y, operator = simulate(PROBLEM, x)
    found = solve(y, operator, prior, samples=1, restarts=4, steps=60)
    truth = operator.aligned(x, found.x)
    assert_recovered(found.x, truth, worst=51, mean=53)
    assert found.steps.tolist() == [200] * 4  # No second round.
    np.testing.assert_allclose(found.noise, (y - operator(x)).flatten(1).std(1), rtol=0.1)
    assert coverage(found.x, found.deviation, truth).min() > 0.85


def test_auto_knows_the_operator_in_a_users_spelling(prior, digits, assert_recovered):
    def centred(x):
        spectrum = torch.fft.fft2(torch.nn.functional.pad(x, [14] * 4))
        return torch.fft.fftshift(spectrum, (2, 3)).abs()

    found = solve(centred(digits[:1]), centred, prior, restarts=4, steps=60)
    assert_recovered(FourierMagnitude().aligned(found.x, digits[:1]), digits[:1], 55, 55)
