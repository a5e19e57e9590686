"""`restore` at an image's own pixels, and its choice of a prior. Pictures from scikit-image."""

import re
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from scipy.ndimage import center_of_mass, gaussian_filter, median_filter, shift
from scipy.signal import fftconvolve
from skimage import data, restoration
from skimage.util import random_noise

import ganprior
from ganprior.files.images import read_single_page
from ganprior.operators import Jpeg
from ganprior.priors import save_prior
from ganprior.simulation import find_damage
from ganprior.simulation import restore as restore_images
from ganprior.simulation.tiled import TiledSolver
from ganprior.solvers.blind_kernel import kernel_from_edges, trimmed

ASTRONAUT = data.astronaut() / 255
# Her face and collar, with sides that are no multiple of anything.
CROP = slice(90, 213), slice(150, 288)
TRUTH = ASTRONAUT[CROP]
# A hook, so that a kernel which is mirrored or transposed would show.
HOOK = np.zeros((9, 11))
HOOK[4, :6] = HOOK[4:, 5] = 1 / 10


def picture(pixels):
    return Image.fromarray((255 * np.clip(pixels, 0, 1)).round().astype("u1"))


def load(path):
    return np.asarray(ImageOps.exif_transpose(Image.open(path))) / 255


def decibels(estimate, truth=TRUTH):
    return -10 * np.log10(np.mean((estimate - truth) ** 2) + 1e-10)


def blurred(kernel, crop=CROP):
    """The scene goes on beyond the crop, as it does beyond a photograph."""
    return fftconvolve(ASTRONAUT, kernel[..., None], "same", axes=(0, 1))[crop]


@pytest.fixture
def run(command, tmp_path):
    """`restore` on an image saved under `name`, which gives the exit status."""

    def run(problem, pixels, *options, name="a.png", **saving):
        picture(pixels).save(tmp_path / name, **saving)
        line = "restore", tmp_path / name, "--problem", problem, "--out", tmp_path / "out"
        return command(*line, *options)

    return run


@pytest.fixture
def restore(run, tmp_path):
    """The same, which gives the damaged file's pixels and the result's."""

    def restore(*arguments, name="a.png", **saving):
        assert run(*arguments, name=name, **saving) == 0
        return load(tmp_path / name), load(tmp_path / "out/a.png")

    return restore


@pytest.fixture
def small_tiles(monkeypatch):
    """Call it to make every later run use tiles of about 100 pixels."""
    each_tile = TiledSolver.each_tile
    return lambda: monkeypatch.setattr(
        TiledSolver, "each_tile", lambda *a, **tiling: each_tile(*a, **tiling | {"side": 1})
    )


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_clipped_noise_is_removed_better_than_by_non_local_means(name, restore, capsys):
    y, x = restore("denoise", random_noise(TRUTH, rng=0, var=0.01), name=name)
    remedy = restoration.denoise_nl_means(y, 5, 6, 0.06, sigma=0.07, channel_axis=2)
    assert decibels(x) > decibels(remedy) + 1
    assert "a.png: prior photo; converged; noise 0.0" in capsys.readouterr().err


@pytest.mark.parametrize("share", [0.002, 0.05])
def test_salt_and_pepper_is_removed_better_than_by_a_median(share, restore):
    y, x = restore("denoise", random_noise(TRUTH, "s&p", rng=0, amount=share))
    assert decibels(x) > decibels(median_filter(y, 3, axes=(0, 1))) + 7


@pytest.mark.parametrize("problem", ["denoise", "blind-deblur"])
def test_a_clean_image_is_left_alone(problem, restore):
    truth = ASTRONAUT[60:260, 130:330]
    assert decibels(restore(problem, truth)[1], truth) > 40


def drawing():
    canvas = Image.new("RGB", (96, 96), "white")
    pen = ImageDraw.Draw(canvas)
    pen.ellipse((5, 5, 70, 70), "red", "black")
    for top in range(10, 90, 11):
        pen.line((0, top, 95, 100 - top), "black")
    return np.asarray(canvas) / 255


def test_lines_and_stars_are_not_taken_for_noise(restore):
    stars = np.full((96, 96), 12 / 255)
    stars[5::13, 3::17] = np.arange(60, 228, 4).reshape(7, 6) / 255
    for truth in drawing(), stars:
        assert decibels(restore("denoise", truth)[1], truth) > 60


def test_a_drawing_is_not_dequantized_unasked(run, capsys):
    assert run("dequantize", drawing()) == 1
    assert "this would blur; if it was a photograph, give --levels 2" in capsys.readouterr().err
    assert run("dequantize", drawing()[:16, :16], "--levels", 2) == 0


# Nothing shows which pixel of a block was the nearest, so smooth pictures like these lose a little.
@pytest.mark.parametrize(("method", "gain"), [("BOX", 1.1), ("LANCZOS", 0.7), ("NEAREST", -0.5)])
def test_small_images_are_doubled_against_bicubic(method, gain, restore):
    gains = []
    for truth in TRUTH[:122], data.coffee()[:122, :138] / 255, data.chelsea()[:122, :138] / 255:
        small = picture(truth).resize((69, 61), Image.Resampling[method])
        _, x = restore("super-resolve", np.asarray(small) / 255)
        remedy = np.asarray(small.resize((138, 122), Image.BICUBIC)) / 255
        gains.append(decibels(x, truth) - decibels(remedy, truth))
    assert np.mean(gains) > gain


@pytest.mark.parametrize(("name", "gain"), [("a.png", 8), ("a.jpg", 3)])
def test_blur_is_undone_up_to_the_border(name, gain, restore, tmp_path):
    np.save(tmp_path / "k.npy", HOOK)
    y, x = restore("deblur", blurred(HOOK), "--kernel", tmp_path / "k.npy", name=name)
    border = np.pad(np.zeros((115, 130), bool), 4, constant_values=True)
    assert decibels(x) > decibels(y) + gain
    assert decibels(x[border], TRUTH[border]) > decibels(y[border], TRUTH[border]) + gain / 2


def test_an_unknown_kernel_is_found_and_undone(restore, capsys):
    kernel = np.pad(HOOK, ((3, 3), (2, 2)))
    kernel = shift(kernel, 7 - np.array(center_of_mass(kernel)), order=1)
    crop = slice(60, 260), slice(130, 330)
    y, x = restore("blind-deblur", blurred(kernel, crop), "--kernel_size", 17)
    assert decibels(x, ASTRONAUT[crop]) > decibels(y, ASTRONAUT[crop]) + 8
    assert "kernel of " in capsys.readouterr().err


@pytest.mark.parametrize("size", [(1, 1), (5, 200), (200, 200)])
def test_an_image_without_edges_shows_no_blur(size):
    assert trimmed(kernel_from_edges(torch.full((3, *size), 0.3), 31)).tolist() == [[1]]


# Both fill a wide hole smoothly, and which comes nearer is chance: by up to 3 dB on one hole.
@pytest.mark.parametrize(
    ("hole", "gain"), [(np.s_[60:63, 10:120], 0), (np.s_[30:80, 40:100], -1.7)]
)
def test_holes_are_filled_as_well_as_by_biharmonic_inpainting(hole, gain, restore, tmp_path):
    missing = np.zeros(TRUTH.shape[:2], bool)
    missing[hole] = True
    picture(missing).save(tmp_path / "mask.png")
    y, x = restore(
        "inpaint", np.maximum(TRUTH, missing[..., None]), "--mask", tmp_path / "mask.png"
    )
    assert (x[~missing] == y[~missing]).all()
    remedy = restoration.inpaint_biharmonic(y, missing, channel_axis=2)
    assert decibels(x) > decibels(remedy) + gain


def test_only_the_surroundings_of_holes_are_solved(tmp_path):
    missing, seen, shares = np.zeros((1500, 2000), bool), [], []
    missing[100:104, 200:204] = missing[1400:1404, 1900:1904] = missing[700:900, 900:1100] = True
    picture(missing).save(tmp_path / "mask.png")

    def mean_of_known(y, operator, prior):
        seen.append(y.numel())
        return torch.full_like(y, y.sum() / operator.known.sum())

    damage = find_damage("inpaint", mask=tmp_path / "mask.png")
    y, photo = 0.5 * damage.known[None, None], ganprior.load_prior("photo")
    x = restore_images(y, damage, photo, mean_of_known, progress=shares.append).x
    torch.testing.assert_close(x, torch.full_like(y, 0.5))
    assert sum(seen) < 0.04 * missing.size and sum(shares) == pytest.approx(1)


@pytest.mark.parametrize("levels", [4, 16])
def test_bands_are_smoothed_within_their_bins(levels, restore):
    truth = TRUTH[:48, 40:96]
    y, x = restore("dequantize", (truth * (levels - 1)).round() / (levels - 1))
    assert np.abs(x - y).max() <= 0.5 / (levels - 1) + 1 / 255
    assert decibels(x, truth) > decibels(gaussian_filter(y, 0.6, axes=(0, 1)), truth) + 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_a_jpeg_file_lies_on_the_steps_that_are_read_from_it(subsampling, orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pale = picture(0.25 + TRUTH / 2)  # The decoder clips none of it.
    pale.save(tmp_path / "a.jpg", quality=30, subsampling=subsampling, exif=exif)
    page, errors = read_single_page(tmp_path / "a.jpg"), []

    def measure(y, operator, prior):
        whole_blocks = (each[:, :7, :7] for each in operator.coefficients(y))
        errors.extend((each - each.round()).abs().max() for each in whole_blocks)
        return y

    y = torch.tensor(page.colours / 255).float().permute(2, 0, 1)[None]
    x = restore_images(y, find_damage("dejpeg"), ganprior.load_prior("photo"), measure, page=page).x
    assert len(errors) == 3 and max(errors) < 0.25 and (x - y).abs().max() < 0.02


@pytest.mark.parametrize(("quality", "grey"), [(10, False), (40, False), (20, True)])
def test_jpeg_is_mended_from_its_own_tables(quality, grey, restore):
    truth = TRUTH.mean(2) if grey else TRUTH
    y, x = restore("dejpeg", truth, name="a.jpg", quality=quality)
    assert decibels(x, truth) > decibels(y, truth) + 1


def test_a_good_jpeg_is_not_visibly_harmed(restore):
    truth = data.grass()[:96, :96] / 255  # Its grain is like JPEG's errors.
    _, x = restore("dejpeg", truth, name="a.jpg", quality=95)
    assert decibels(x, truth) > 47.5  # From 50. The network alone gives 43.


def test_simulated_jpeg_is_what_pillow_decodes(tmp_path):
    picture(TRUTH).save(tmp_path / "a.jpg", quality=15)
    x = torch.tensor(TRUTH).permute(2, 0, 1)[None]
    y, operator = ganprior.simulate("dejpeg", x, quality=15, noise=0)
    assert isinstance(operator, Jpeg)
    assert decibels(y[0].permute(1, 2, 0).numpy(), load(tmp_path / "a.jpg")) > 40


@pytest.mark.parametrize("problem", ["denoise", "dejpeg", "super-resolve", "deblur"])
@pytest.mark.slow(except_for=["denoise", "dejpeg", "super-resolve"])
def test_tiles_leave_no_seam(problem, restore, small_tiles, tmp_path):
    np.save(tmp_path / "k.npy", HOOK)
    crop = slice(100, 140), slice(30, 430)
    pixels, options = {
        "denoise": (random_noise(ASTRONAUT[crop], rng=0), []),
        "deblur": (blurred(HOOK, crop), ["--kernel", tmp_path / "k.npy"]),
    }.get(problem, (ASTRONAUT[crop], []))
    _, whole = restore(problem, pixels, *options, name="a.jpg")
    small_tiles()
    _, tiled = restore(problem, pixels, *options, name="a.jpg")
    worst_column = np.mean((tiled - whole) ** 2, (0, 2)).max()
    assert 0 < worst_column < 10**-4


def test_the_bar_moves_inside_an_image(restore, small_tiles, monkeypatch):
    places = []
    monkeypatch.setattr("tqdm.tqdm.refresh", lambda bar, **_: places.append(round(bar.n, 2)))
    from lightning_modules.restoring import run

    monkeypatch.setattr(run, "tqdm", partial(run.tqdm, mininterval=0))
    small_tiles()
    restore("denoise", ASTRONAUT[:20, :400])
    assert sorted(set(places)) == [0, 0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (17, 2)])
@pytest.mark.parametrize("problem", ["denoise", "super-resolve", "blind-deblur", "dejpeg"])
def test_the_smallest_images_are_served(problem, size, restore):
    y, x = restore(problem, TRUTH[: size[0], : size[1], 0], name="a.jpg")
    assert x.size == y.size * (4 if problem == "super-resolve" else 1)
    assert x.mean() == pytest.approx(y.mean(), abs=0.05)


def test_faces_and_digits_get_their_priors_only_if_they_fit(
    faces, digits, random, command, tmp_path, capsys
):
    face = faces(torch.randn(1, faces.latent_dim, generator=random) / 2)[0].permute(1, 2, 0).numpy()
    images = {
        "face": (face, "celeba-dcgan"),
        "digit": (digits[0, 0].numpy(), "mnist-fc"),
        "cut-face": (face[:60], "photo"),
        "cup": (data.coffee()[8:392:6, 100:484:6] / 255, "photo"),
        "coin": (data.coins()[20:76:2, 305:361:2] / 255, "photo"),
    }
    for name, (pixels, _) in images.items():
        picture(random_noise(pixels, rng=0)).save(tmp_path / f"{name}.png")
    line = "--problem", "denoise", "--solver", "tv", "--out", tmp_path / "out"
    assert command("restore", tmp_path, *line) == 0
    shown = capsys.readouterr().err
    assert [n for n, (_, prior) in images.items() if f"/{n}.png: prior {prior};" not in shown] == []


def test_a_prior_file_for_any_size_serves_as_photo_does(restore, tmp_path):
    save_prior(ganprior.load_prior("photo"), tmp_path / "mine.safetensors")
    _, x = restore("super-resolve", TRUTH[:9, :7], "--prior", tmp_path / "mine.safetensors")
    assert x.shape == (18, 14, 3) and (x == restore("super-resolve", TRUTH[:9, :7])[1]).all()


def test_a_matrix_of_no_priors_size_is_for_square_photographs(command, tmp_path, capsys):
    truth = TRUTH[40:56, 40:56, 1]
    for columns, status in (256, 0), (255, 1):
        matrix = np.random.default_rng(0).normal(size=(150, columns))
        np.save(tmp_path / "A.npy", matrix)
        np.save(tmp_path / "y.npy", matrix @ truth.flatten()[:columns])
        line = "--matrix", tmp_path / "A.npy", "--out", tmp_path / "out"
        assert command("restore", tmp_path / "y.npy", *line) == status
    assert decibels(load(tmp_path / "out/y.png"), truth) > 30
    assert "square images" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("colorize", "prior photo cannot colorize.*--prior celeba-dcgan"),
        ("colorize --prior mnist-fc", "prior mnist-fc cannot colorize"),
        ("separate", "prior photo cannot separate.*--prior mnist-fc"),
        ("separate --prior mnist-fc --second_prior photo", "second prior photo cannot separate"),
        ("dejpeg", "a.png: dejpeg needs the tables of a JPEG file"),
        ("dejpeg --prior celeba-dcgan", "use --prior photo"),
    ],
)
def test_a_job_that_cannot_be_done_is_refused(line, message, run, tmp_path, capsys):
    problem, *options = line.split()
    assert run(problem, TRUTH, *options) == 1
    assert re.search(message, capsys.readouterr().err) and not (tmp_path / "out").exists()


def test_a_fine_code_is_not_taken_for_noise(restore):
    code = np.kron(np.random.default_rng(0).integers(0, 2, (24, 24)), np.ones((2, 2)))
    _, found = restore("denoise", random_noise(code, var=0.08**2, rng=0))
    assert np.array_equal(found > 0.5, code)
