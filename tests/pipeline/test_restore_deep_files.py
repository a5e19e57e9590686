"""`restore` on 16-bit and float files whose picture does not suit their range."""

import numpy as np
import pytest
import tifffile
from scipy.ndimage import convolve, gaussian_filter
from skimage import data

from ganprior.files.images import read_single_page

COINS = data.coins()[30:78, 20:68] / 255


@pytest.fixture
def restore(command, tmp_path):
    def run(values, *options):
        tifffile.imwrite(source := tmp_path / "y.tif", values)
        assert command("restore", source, "--out", tmp_path / "out", *options) == 0
        return read_single_page(next((tmp_path / "out").iterdir())).colours[..., 0]

    return run


def test_a_pedestal_does_not_hide_the_noise(restore):
    truth = 30_000 + 800 * COINS
    y = np.random.default_rng(0).normal(truth, 50).astype("u2")
    assert np.sqrt(np.mean((restore(y, "--problem", "denoise") - truth) ** 2)) < 30


def test_stars_stay_and_spoil_nothing(restore):
    truth = 100 + 300 * COINS
    y = np.random.default_rng(0).poisson(truth).astype("u2")
    y[2, [5, 15, 25]] = 900, 4000, 60_000
    found = restore(y, "--problem", "denoise")
    np.testing.assert_allclose(found[2, [5, 15, 25]], y[2, [5, 15, 25]], atol=50)
    assert np.sqrt(np.mean((found - truth)[8:] ** 2)) < 11.5


def test_deblurring_gives_peaks_above_the_files_brightest_value(restore, tmp_path):
    truth, point = np.full((32, 32), 100.0), np.pad([[1.0]], 4)
    truth[[9, 20], [22, 11]] = 4000
    truth, kernel = gaussian_filter(truth, 0.8), gaussian_filter(point, 1.2)
    np.save(tmp_path / "k.npy", kernel)
    y = np.random.default_rng(0).normal(convolve(truth, kernel), 3).astype("f4")
    found = restore(y, "--problem", "deblur", "--kernel", tmp_path / "k.npy")
    assert y.max() < truth.max() / 2
    assert found.max() == pytest.approx(truth.max(), rel=0.08)
