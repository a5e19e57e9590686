import os
import subprocess
import sys
from dataclasses import dataclass

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms
from PIL.PngImagePlugin import PngInfo
from scipy.io import savemat
from scipy.ndimage import convolve
from skimage.metrics import peak_signal_noise_ratio

import ganprior
from ganprior.files.page import MOST_PIXELS
from ganprior.operators import Function
from ganprior.runtime.seeds import derive_seed
from ganprior.simulation import PROBLEMS, NamedProblem, Option, Simulation
from lightning_modules.cli.restore import build_parser


def save(path, pixels, **options):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray((255 * np.clip(pixels, 0, 1)).round().astype("u1")).save(path, **options)
    return path


def load(path):
    return np.asarray(Image.open(path)) / 255


def resized(pixels, width, height):
    return np.asarray(Image.fromarray(pixels).resize((width, height))).clip(0, 1)


def decibels(first, second):
    return peak_signal_noise_ratio(first.astype(float), second, data_range=1)


@pytest.fixture
def digit(digits):
    return digits[3, 0].numpy()


@pytest.fixture
def restore(command, tmp_path):
    def run(problem, *arguments):
        prior = "--prior", "celeba-dcgan" if problem == "colorize" else "mnist-fc"
        return command(
            "restore", "--problem", problem, "--out", tmp_path / "out", *prior, *arguments
        )

    return run


QUICK = "--solver", "gaussian"
SIZES = [(28, 28), (24, 20), (84, 70)]


@pytest.mark.parametrize("size", SIZES)
def test_inpainting_keeps_every_known_pixel_at_any_size(size, digit, restore, tmp_path):
    truth = load(save(tmp_path / "truth.png", resized(digit, *size)))
    hole = np.zeros(truth.shape, bool)
    hole[size[1] * 4 // 10 : size[1] * 6 // 10] = True
    mask, damaged = save(tmp_path / "mask.png", hole), np.where(hole, 1, truth)
    assert restore("inpaint", save(tmp_path / "a.png", damaged), "--mask", mask) == 0
    restored = load(tmp_path / "out/a.png")
    assert (restored[~hole] == truth[~hole]).all()
    assert decibels(truth, restored) > decibels(truth, truth * ~hole) + 3


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("problem", ["denoise", "deblur", "dequantize", "super-resolve"])
def test_each_damage_is_undone_at_any_size(problem, size, digit, restore, tmp_path):
    truth, kernel = resized(digit, *size), np.eye(5) * np.arange(1, 6)
    np.save(tmp_path / "kernel.npy", kernel)
    blocks = truth.reshape(size[1] // 2, 2, -1, 2).mean((1, 3))
    noise = np.random.default_rng(0).normal(0, 0.1, truth.shape)
    damaged, options = {
        "denoise": (truth + noise, []),
        "deblur": (
            convolve(truth, kernel / 15, mode="nearest"),
            ["--kernel", tmp_path / "kernel.npy"],
        ),
        "dequantize": ((2 * truth).round() / 2, []),
        "super-resolve": (blocks, ["--factor", 2]),
    }[problem]
    assert restore(problem, save(tmp_path / "a.png", damaged), *options) == 0
    before = resized(load(tmp_path / "a.png").astype("f4"), *size)
    assert decibels(truth, load(tmp_path / "out/a.png")) > decibels(truth, before) + 1


def test_colouring_keeps_the_grey_image_at_full_size(restore, faces, tmp_path, random):
    face = faces(torch.randn(1, faces.latent_dim, generator=random) / 2)
    grey = resized(ganprior.operators.grey()(face)[0, 0].numpy(), 90, 100)
    assert restore("colorize", save(tmp_path / "a.png", grey)) == 0
    coloured = load(tmp_path / "out/a.png")
    assert decibels(grey, coloured @ [0.299, 0.587, 0.114]) > 45
    assert (coloured[..., 0] - coloured[..., 2])[30:70, 30:60].mean() > 0.05  # Skin is reddish.


@pytest.mark.parametrize("form", ["jpeg", "grey"])
def test_noise_that_is_not_white_is_removed(form, command, faces, tmp_path, random):
    face = faces(torch.randn(1, faces.latent_dim, generator=random) / 2)[0]
    truth = face.permute(1, 2, 0).numpy() if form == "jpeg" else face.mean(0).numpy()
    noisy = truth + np.random.default_rng(0).normal(0, 0.1, truth.shape)
    path = save(tmp_path / ("a.jpg" if form == "jpeg" else "a.png"), noisy)
    assert command("restore", path, "--problem", "denoise", "--out", tmp_path / "out") == 0
    restored = load(tmp_path / "out/a.png")
    assert decibels(truth, restored) > 29


def test_estimates_are_reported_and_a_sheet_written(digits, restore, tmp_path, capsys):
    first, second = digits[:2, 0].numpy()
    assert restore("separate", save(tmp_path / "a.png", 0.7 * first + 0.3 * second), "--sheet") == 0
    found = sorted(map(float, capsys.readouterr().err.split("weights ")[1].split()[:2]))
    assert found == pytest.approx([0.3, 0.7], abs=0.03)
    assert max(decibels(first, load(tmp_path / f"out/{n}.png")) for n in ("a", "a-second")) > 25
    assert Image.open(tmp_path / "out/sheet.png").size == (388, 128)
    blurred = convolve(first, np.ones((1, 5)) / 5)
    assert restore("blind-deblur", save(tmp_path / "b.png", blurred)) == 0
    assert "kernel" in capsys.readouterr().err
    assert decibels(first, load(tmp_path / "out/b.png")) > decibels(first, blurred) + 3


def test_raw_measurements_come_with_a_matrix(command, digits, tmp_path):
    matrix = np.random.default_rng(0).normal(size=(150, 784))
    y = digits[:2].flatten(1).numpy() @ matrix.T
    for name, array in {"A": matrix, "one": y[0], "two": y, "short": y[0, :9]}.items():
        np.save(tmp_path / f"{name}.npy", array)
    assert (
        command("restore", tmp_path, "--matrix", tmp_path / "A.npy", "--out", tmp_path / "o") == 1
    )
    for name, digit in {"one": 0, "two-0": 0, "two-1": 1}.items():
        assert decibels(digits[digit, 0].numpy(), load(tmp_path / f"o/{name}.png")) > 30


def test_images_as_people_save_them_give_the_same_result(digit, restore, tmp_path, capsys):
    folder = tmp_path / "in"
    clean = Image.open(save(folder / "clean.png", digit))
    turned = Image.Exif()
    turned[0x0112] = 6
    clean.convert("P").save(folder / "palette.BMP")
    clean.convert("RGBA").save(folder / "été à deux.webp", lossless=True)
    clean.convert("CMYK").save(folder / "cmyk.tif")
    clean.rotate(90).save(folder / "turned.PNG", exif=turned)
    clean.save(folder / "netpbm.pgm")
    (folder / "Thumbs.db").write_text("stray")
    assert restore("super-resolve", folder, "--solver", "tv") == 0
    assert "Passed over 1 file (not images)" in capsys.readouterr().err
    results = [np.asarray(Image.open(path).convert("L")) for path in (tmp_path / "out").iterdir()]
    assert len(results) == 6 and all((result == results[0]).all() for result in results)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "name"),
    [
        ("u2", 0, 4095, "a.png"),
        ("u4", 0, 2**20 - 1, "a.tif"),
        ("i2", -1000, 3000, "a.tif"),
        ("f4", 0, 1, "a.tif"),
        ("f8", 50, 255, "a.tif"),
    ],
)
def test_a_deep_image_comes_back_in_its_units(dtype, low, high, name, digit, restore, tmp_path):
    noisy = (digit + np.random.default_rng(0).normal(0, 0.1, digit.shape)).clip(0, 1)
    tifffile.imwrite(tmp_path / "a.tif", (low + (high - low) * noisy).astype(dtype))
    assert restore("denoise", tmp_path / "a.tif", save(tmp_path / "b.png", noisy), *QUICK) == 0
    result = imagecodecs.imread(tmp_path / "out" / name)
    assert result.dtype == dtype
    assert decibels((result - low) / (high - low), load(tmp_path / "out/b.png")) > 45


@pytest.mark.parametrize(("dtype", "high", "shown"), [("u4", 10**6, "1048575"), ("f4", 7.3, "7.3")])
def test_a_range_is_shown_as_it_would_be_typed(
    dtype, high, shown, digit, restore, tmp_path, capsys
):
    tifffile.imwrite(tmp_path / "a.tif", (high * digit / digit.max()).astype(dtype))
    assert restore("denoise", tmp_path / "a.tif", *QUICK) == 0
    assert f"range 0 to {shown}\n" in capsys.readouterr().err


def test_a_given_range_says_what_is_black_and_white(digit, restore, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 1000 * digit)
    assert restore("denoise", tmp_path / "a.tif", "--range", -100, 500, *QUICK) == 0
    assert tifffile.imread(tmp_path / "out/a.tif").max() == 500


@pytest.mark.parametrize(("dtype", "paint"), [("u2", 65535), ("i4", -(2**31)), ("f8", np.nan)])
def test_known_pixels_are_exact_whatever_fills_the_hole(dtype, paint, digit, restore, tmp_path):
    hole = np.zeros((28, 28), bool)
    hole[13:15] = True
    truth = (3000 * digit + np.random.default_rng(0).random(digit.shape)).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", np.where(hole, paint, truth).astype(dtype))
    mask = save(tmp_path / "mask.png", hole)
    assert restore("inpaint", tmp_path / "a.tif", "--mask", mask, *QUICK) == 0
    result = imagecodecs.imread(next((tmp_path / "out").iterdir()))
    assert np.array_equal(result[~hole], truth[~hole])
    assert decibels(truth / 3000, result / 3000) > 25


def test_every_page_comes_back_or_none(digits, restore, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("lightning_modules.restoring.run.BATCH_IMAGES", 2)
    pages = [*(200 * digits[:3, 0].numpy()), 20 * digits[3, 0, 4:].numpy()]
    for name, last in ("a", pages[3]), ("bad", pages[3] * np.nan):
        for page in *pages[:3], last:
            tifffile.imwrite(tmp_path / f"{name}.tif", page, append=True)
    for _ in range(2):
        assert restore("super-resolve", tmp_path, "--factor", 1, *QUICK) == 1
        assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.tif"]
    assert "bad.tif: it holds NaN" in capsys.readouterr().err
    with tifffile.TiffFile(tmp_path / "out/a.tif") as file:
        for page, result in zip(pages, file.pages, strict=True):
            np.testing.assert_allclose(result.asarray(), page, atol=0.01)


@pytest.mark.parametrize("factor", [1, 2])
def test_alpha_profile_and_resolution_are_carried_over(factor, command, tmp_path):
    pixels = np.linspace((200, 90, 40, 0), (90, 60, 160, 255), 16)[None].repeat(12, 0).astype("u1")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    image = Image.fromarray(pixels)
    image.save(tmp_path / "a.png", icc_profile=profile, dpi=(254, 508))
    image.convert("CMYK").save(tmp_path / "b.tif", icc_profile=profile.replace(b"RGB ", b"CMYK"))
    line = "--problem", "super-resolve", "--factor", factor, "--out", tmp_path / "out"
    assert command("restore", tmp_path, *line, "--prior", "celeba-dcgan", *QUICK) == 0
    result = Image.open(tmp_path / "out/a.png")
    assert result.info["icc_profile"] == profile
    assert result.info["dpi"] == pytest.approx((254 * factor, 508 * factor))
    blocks = np.asarray(result).reshape(12, factor, 16, factor, 4).mean((1, 3))
    np.testing.assert_allclose(blocks, pixels, atol=2 * (factor - 1))
    assert "icc_profile" not in Image.open(tmp_path / "out/b.png").info


def test_a_kernel_is_the_same_in_every_kind_of_file(digit, restore, tmp_path):
    kernel = np.array([[0, 1000, 3], [700, 4000, 300], [0, 90, 0]])
    np.save(tmp_path / "k.npy", kernel)
    np.savetxt(tmp_path / "k.csv", kernel, delimiter=";")
    savemat(tmp_path / "k.mat", {"other": np.eye(2), "k": kernel})
    tifffile.imwrite(tmp_path / "k.tif", kernel.astype("f4"))
    Image.fromarray(kernel.astype("u2")).save(tmp_path / "k.png")
    path, results = save(tmp_path / "a.png", digit), set()
    for name in "k.npy", "k.csv", "k.mat:k", "k.tif", "k.png":
        assert restore("deblur", path, "--kernel", tmp_path / name, *QUICK) == 0
        results.add((tmp_path / "out/a.png").read_bytes())
    assert len(results) == 1


def test_measurements_come_as_matlab_and_text_files_hold_them(restore, digit, tmp_path, capsys):
    matrix = np.random.default_rng(0).normal(size=(40, 784))
    y, data = matrix @ digit.flatten(), tmp_path / "data.mat"
    savemat(data, {"A": matrix, "y": y})
    np.savetxt(tmp_path / "column.csv", y)
    np.savetxt(tmp_path / "row.csv", y[None], delimiter=",")
    np.save(tmp_path / "batch.npy", y[None])
    np.save(tmp_path / "turned.npy", np.stack([y, y], 1))
    assert restore("sensing", tmp_path, f"{data}:y", "--matrix", f"{data}:A", *QUICK) == 1
    assert "turned.npy: it is (40, 2), which looks transposed" in capsys.readouterr().err
    results = {path.stem: load(path) for path in (tmp_path / "out").iterdir()}
    assert results.keys() == {"data", "column", "row", "batch-0"}
    assert np.ptp(list(results.values()), 0).max() < 0.01


@pytest.mark.parametrize(
    ("matrix", "y", "message"),
    [
        ((40, 784), (70, 39), "it is (70, 39), but the matrix has 40 rows"),
        ((40, 784), (39, 1), "it is (39, 1), but the matrix has 40 rows"),
        ((40, 700), (70, 40), "700"),
    ],
)
def test_a_misfit_with_the_matrix_is_told_once(matrix, y, message, restore, tmp_path, capsys):
    np.save(tmp_path / "A.npy", np.ones(matrix))
    np.save(tmp_path / "y.npy", np.ones(y))
    assert restore("sensing", tmp_path / "y.npy", "--matrix", tmp_path / "A.npy", *QUICK) == 1
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "y.npy" in line]
    assert message in line.partition("y.npy")[2]


def test_the_longest_names_are_cut_to_fit(digit, restore, tmp_path):
    inputs = [save(tmp_path / folder / f"{'é' * 125}.png", digit) for folder in "ab"]
    assert restore("separate", *inputs, "--weights", 0.7, 0.3) == 0
    endings = {path.name.lstrip("é") for path in (tmp_path / "out").iterdir()}
    assert endings == {".png", "-2.png", "-second.png", "-second-2.png"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_names_are_restored_and_shown_as_text(digit, restore, tmp_path, capsys):
    name = os.fsdecode(b"caf\xe9\x1b[2J")
    tifffile.imwrite(save(tmp_path / f"in/{name}.png", digit).with_suffix(".tif"), digit)
    for stray in "txt", "jpg":
        (tmp_path / f"in/{name}.{stray}").touch()
    assert restore("denoise", tmp_path / "in", *QUICK) == 1
    assert {path.name for path in (tmp_path / "out").iterdir()} == {f"{name}.png", f"{name}.tif"}
    shown = capsys.readouterr().err
    assert shown.count(r"caf\udce9\x1b[2J") == 6 and "\x1b[2J" not in shown


def test_a_result_of_an_earlier_release_is_replaced(digit, restore, tmp_path):
    source, note = save(tmp_path / "a.png", digit), PngInfo()
    note.add_text("ganprior", f"{derive_seed('denoise', str(source.resolve()), 'a'):016x}")
    earlier = save(tmp_path / "out/a.png", np.ones((3, 3)), pnginfo=note)
    assert restore("denoise", tmp_path, *QUICK) == 0
    assert list((tmp_path / "out").iterdir()) == [earlier]
    assert load(earlier).shape == (28, 28)


def test_nothing_is_overwritten_but_its_own_earlier_result(digits, restore, tmp_path):
    out = tmp_path / "out"
    inputs = [save(tmp_path / f"{n}/a.png", digits[n, 0].numpy()) for n in range(2)]
    inputs.append(save(out / "b.png", digits[2, 0].numpy()))
    bystander = save(out / "a-2.png", np.ones((3, 3)))
    before = {path: path.read_bytes() for path in [*inputs, bystander]}
    for _ in range(2):
        assert restore("denoise", *inputs, "--solver", "tv") == 0
        assert {path.stem for path in out.iterdir()} == {"a", "a-2", "a-3", "b", "b-2"}
    assert before == {path: path.read_bytes() for path in before}
    for number, name in enumerate(["a", "a-3", "b-2"]):
        assert decibels(digits[number, 0].numpy(), load(out / f"{name}.png")) > 30


def test_results_beside_their_inputs_are_not_restored_again(digit, restore, tmp_path):
    save(tmp_path / "out/a.png", digit)
    for _ in range(2):
        assert restore("denoise", tmp_path / "out", "--solver", "tv") == 0
    assert {path.stem for path in (tmp_path / "out").iterdir()} == {"a", "a-2"}


def test_bad_files_are_named_and_stop_no_other(digit, restore, tmp_path, capsys):
    folder = tmp_path / "in"
    (folder / "cut.png").write_bytes(save(folder / "good.png", digit).read_bytes()[:90])
    Image.new("1", (MOST_PIXELS // 1000 + 1, 1000)).save(folder / "huge.png")
    (tmp_path / "empty").mkdir()
    assert restore("denoise", folder, tmp_path / "empty", tmp_path / "absent.png") == 1
    errors = capsys.readouterr().err
    for words in "cut.png", "huge.png has over", "empty: it holds", "absent.png", "4 of 5 inputs":
        assert words in errors
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["good.png"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inpaint", "needs --mask"),
        ("inpiant", "did you mean inpaint"),
        ("denoise --factor 2", "takes no --factor"),
        ("inpaint --mask mask.png", "but the mask has 2 × 1"),
        ("super-resolve --factor 0", "factor must be positive"),
        ("super-resolve --factor 1000", "restored image has over"),
        ("denoise --range 5 5", "LOW below"),
        ("sensing --matrix tall.npy", "(784, 9), which looks transposed"),
        ("dequantize", "give --levels"),
        ("denoise --solver mapp", "did you mean map"),
        ("blind-deblur --solver tv", "no unknowns"),
        ("blind-deblur --kernel_size 33", "must be odd, from 3 to 31"),
        ("deblur --kernel pickled.npy", "cannot read pickled.npy"),
        ("sensing --matrix vast.npy", "entries"),
    ],
)
def test_bad_options_are_explained(line, message, digit, restore, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "mask.png", np.array([[0, 1]]))
    np.save("tall.npy", np.ones((784, 9)))
    np.save("pickled.npy", np.array([{}]))
    np.lib.format.open_memmap("vast.npy", "w+", "u1", (2**15, 2**15 + 1))
    problem, *options = line.split()
    assert restore(problem, save(tmp_path / "a.png", digit), *options) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("size", [(28, 28), (24, 20)])
def test_a_new_problem_is_one_entry_and_one_class(size, digit, restore, tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Dim(Simulation):
        factor: int = 2

        def operator(self, x, ids, seed):
            return Function(lambda x: x / self.factor)

    # Its option has the same name as that of super-resolve.
    entry = NamedProblem("imaging:Dim", "damages:AsSimulated", (Option("factor", int, "darker."),))
    monkeypatch.setattr("ganprior.simulation.imaging.Dim", Dim, raising=False)
    monkeypatch.setitem(PROBLEMS, "dim", entry)
    truth = resized(digit, *size)
    y, _ = ganprior.simulate("dim", torch.tensor(truth)[None, None], factor=3, noise=0)
    assert restore("dim", save(tmp_path / "a.png", y[0, 0].numpy()), "--factor", 3, *QUICK) == 0
    assert decibels(truth, load(tmp_path / "out/a.png")) > 25
    assert "dim: darker." in " ".join(build_parser().format_help().split())


def test_help_lists_the_problems_that_can_be_restored():
    words = build_parser().format_help().replace(",", " ").split()
    assert {"inpaint", "colorize", "--kernel", "--second_prior"} <= set(words)
    assert "modulo" not in words


def test_it_starts_without_the_heavy_libraries(digit, tmp_path):
    save(tmp_path / "a.png", digit)
    line = ["restore", "a.png", "--problem", "denoise", "--out", "out"]
    module = [sys.executable, "-X", "importtime", "-m", "lightning_modules.cli.main"]
    done = subprocess.run(
        [*module, *line], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert (
        "torch" in loaded
        and not {"h5py", "lightning", "pillow_heif", "sympy", "tifffile", "wandb"} & loaded
    )
