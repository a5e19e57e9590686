"""`restore` on sinograms, k-space, stacks and users' operators, made by scikit-image and NumPy."""

import sys

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter, shift
from skimage import data
from skimage.metrics import peak_signal_noise_ratio
from skimage.morphology import disk
from skimage.transform import iradon, radon, resize

from ganprior.simulation.geometry import axis_offset, even_angles
from lightning_modules.data import FolderData

PHANTOM = resize(data.shepp_logan_phantom(), (32, 32))
ANGLES = np.arange(5, 185, 15)


@pytest.fixture
def restore(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(values, *options):
        np.save("y.npy", values)
        if command("restore", "y.npy", "--out", "out", *options) == 0:
            return tifffile.imread("out/y.tif")
        return None

    return run


def decibels(found, truth):
    return peak_signal_noise_ratio(truth, found, data_range=np.ptp(truth))


def test_a_sinogram_gives_a_slice_in_its_units_with_an_uncertainty(restore):
    truth = 2e-3 * PHANTOM
    sinogram = radon(truth, ANGLES) + 1e-4 * np.random.default_rng(0).normal(size=(32, 12))
    np.save("angles.npy", ANGLES)
    found = restore(sinogram.T, "--problem", "ct", "--angles", "angles.npy", "--uncertainty")
    assert found.dtype == np.float32
    assert decibels(found, truth) > decibels(iradon(sinogram, ANGLES), truth) + 7
    deviation = tifffile.imread("out/y-uncertainty.tif")
    assert deviation.mean() < 3 * (found - truth).std()
    held = abs(found - truth) <= 1.645 * deviation
    assert held.mean() > 0.9


def test_a_stack_of_wide_sinograms_keeps_a_bright_speck(restore):
    truth = np.stack([PHANTOM, 40 * PHANTOM.T])
    truth[0, 10, 12] = 3
    sinograms = np.stack([radon(each, np.arange(0, 180, 6), circle=False) for each in truth])
    found = restore(sinograms, "--problem", "ct", "--size", 32, "--solver", "tv", "--sheet")
    assert min(map(decibels, found, truth, strict=True)) > 35 and found[0].max() > 2.5


@pytest.mark.parametrize("centred", [True, False])
def test_k_space_in_either_convention_gives_the_magnitude(centred, restore):
    image = 500 * PHANTOM * np.exp(1j * np.linspace(-1, 2, 32))
    spectrum = np.fft.fft2(np.fft.ifftshift(image) if centred else image, norm="ortho")
    spectrum[:, 9:24:2] = 0
    options = "--problem", "mri", "--solver", "tv", "--origin", "centre" if centred else "corner"
    found = restore(np.fft.fftshift(spectrum) if centred else spectrum, *options)
    assert decibels(found, 500 * PHANTOM) > 30


def test_a_real_images_k_space_with_few_lines_keeps_its_range(restore):
    truth, sampled = resize(data.camera(), (32, 32)), np.arange(32) % 3 == 0
    sampled[13:20] = True
    spectrum = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(truth), norm="ortho"))
    assert decibels(restore(spectrum * sampled, "--problem", "mri"), truth) > 32


def test_common_mistakes_with_a_sinogram_are_mended_or_named(restore, capsys):
    sinogram, options = radon(PHANTOM, np.arange(0, 180, 9)), ("--problem", "ct", "--solver", "fbp")
    assert np.array_equal(restore(sinogram, *options), restore(sinogram.T, *options))
    assert restore(1e4 * np.exp(-sinogram / 5), *options) is None
    np.save("angles.npy", np.radians(np.arange(0, 180, 9)))
    assert restore(sinogram, *options, "--angles", "angles.npy") is None
    errors = capsys.readouterr().err
    assert "raw intensities" in errors and "radians" in errors


@pytest.mark.parametrize(("turn", "offset"), [(180, -0.5), (360, 2.3), (360, 0)])
def test_a_sinogram_shows_its_axis_and_its_turn(turn, offset, restore):
    truth = np.pad(gaussian_filter(np.pad(PHANTOM, 3), 1), [(2, 10), (9, 3)])
    sinogram = shift(radon(truth, np.arange(41) * turn / 41), (offset, 0))
    found = restore(sinogram, "--problem", "ct", "--solver", "fbp")
    assert decibels(found, truth) > 36.5
    wrong = restore(sinogram, "--problem", "ct", "--solver", "fbp", "--axis", 26 + offset)
    assert decibels(wrong, truth) < decibels(found, truth) - 5


@pytest.mark.filterwarnings("ignore:Radon transform")
def test_a_detectors_faults_are_no_offset_of_the_axis():
    angles = np.arange(60) * 3
    whole = radon(np.pad(resize(PHANTOM, (112, 112)), 8), angles)
    ramp = np.linspace(0, 0.03 * whole.max(), 128)[:, None]
    dead = whole * (np.arange(128) != 40)[:, None]
    cut = radon(np.roll(disk(60), 9, 1).astype(float), angles, circle=False)[36:-36]
    for sinogram in whole + ramp, dead, cut:
        assert axis_offset(torch.tensor(sinogram), torch.tensor(angles)) == 0
    moved = np.roll(whole, 4, 0) + 0.1 * whole.max()
    assert axis_offset(torch.tensor(moved), torch.tensor(angles)) == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("turn", [180, 360])
def test_a_centred_object_shows_its_turn(turn):
    angles = np.arange(40) * turn / 40
    sinogram = radon(np.pad(np.ones((9, 21)), [(12, 12), (6, 6)]), angles)
    np.testing.assert_allclose(even_angles(torch.tensor(sinogram)), angles)


def test_fbp_of_negative_values_is_that_of_scikit_image(restore):
    truth, angles = np.pad(PHANTOM - PHANTOM.T, 4), np.arange(0, 180, 15)
    np.save("angles.npy", angles)
    sinogram = radon(truth, angles)
    found = restore(sinogram, "--problem", "ct", "--angles", "angles.npy", "--solver", "fbp")
    np.testing.assert_allclose(found[1:-1, 1:-1], iradon(sinogram, angles)[1:-1, 1:-1], atol=1e-4)


def test_a_users_operator_takes_images_in_any_units(restore, tmp_path):
    (tmp_path / "optics.py").write_text("def rows(x):\n    return x[..., ::2, :].flatten(1)\n")
    truth = 1300 * resize(data.camera(), (24, 20)) - 300
    assert restore(truth[::2].ravel(), "--operator", "optics:rows") is None
    found = restore(truth[::2].ravel(), "--operator", "optics:rows", "--shape", 1, 24, 20)
    assert decibels(found, truth) > 27


def test_a_float_stack_is_denoised_with_its_uncertainty(restore):
    truth = data.camera()[100:196, 200:248].reshape(2, 48, 48) / 5
    noisy = truth + 3 * np.random.default_rng(0).normal(size=truth.shape)
    found = restore(noisy, "--problem", "denoise", "--uncertainty")
    assert decibels(found, truth) > decibels(noisy, truth) + 3
    assert 0.5 < tifffile.imread("out/y-uncertainty.tif").mean() / (found - truth).std() < 2


def test_a_hole_is_less_certain_than_known_pixels(restore):
    hole = np.zeros((40, 40), bool)
    hole[8:32, 8:32] = True
    Image.fromarray(hole).save("mask.png")
    image = resize(data.camera(), (40, 40))
    assert restore(image, "--problem", "inpaint", "--mask", "mask.png", "--uncertainty") is not None
    deviation = tifffile.imread("out/y-uncertainty.tif")
    assert deviation[18:22, 18:22].min() > 2 * deviation[~hole].mean()


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (np.ones(9), ("--problem", "ct"), "(detectors, views)"),
        (np.ones((8, 8)), ("--problem", "mri"), "is complex"),
        (np.eye(8), ("--problem", "ct", "--size", 7), "operator gives"),
        (np.ones((8, 8)), ("--problem", "ct", "--solver", "fbp", "--uncertainty"), "only"),
        (np.ones((2, 5, 8, 8)), ("--problem", "denoise"), "not grey or RGB"),
    ],
)
def test_a_wrong_array_is_named(values, options, words, restore, capsys):
    assert restore(values, *options) is None
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("name", ["stack.npy", "stack.tif"])
def test_training_reads_a_stack(name, tmp_path):
    stack = np.random.default_rng(0).random((40, 8, 8), np.float32)
    (np.save if name.endswith("npy") else tifffile.imwrite)(tmp_path / name, stack)
    images = FolderData(tmp_path / name, (1, 8, 8))
    parts = (
        images.training_images(),
        *(images.first_images(s, 9)[0] for s in ("validation", "test")),
    )
    assert sorted(np.concatenate(parts)[:, 0, 0, 0]) == sorted(stack[:, 0, 0])
