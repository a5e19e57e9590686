import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import convolve
from skimage.metrics import peak_signal_noise_ratio

import ganprior
from ganprior.images import MOST_PIXELS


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
        digits = [] if problem == "colorize" else ["--prior", "mnist-fc"]
        return command(
            "restore", "--problem", problem, "--out", tmp_path / "out", *digits, *arguments
        )

    return run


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


def test_colouring_keeps_the_grey_image_at_full_size(restore, tmp_path, random):
    face = ganprior.load_prior("celeba-dcgan")(torch.randn(1, 100, generator=random) / 2)
    grey = resized(ganprior.operators.grey()(face)[0, 0].numpy(), 90, 100)
    assert restore("colorize", save(tmp_path / "a.png", grey)) == 0
    coloured = load(tmp_path / "out/a.png")
    assert decibels(grey, coloured @ [0.299, 0.587, 0.114]) > 45
    assert (coloured[..., 0] - coloured[..., 2])[30:70, 30:60].mean() > 0.05  # Skin is reddish.


@pytest.mark.parametrize("form", ["jpeg", "grey"])
def test_noise_that_is_not_white_is_removed(form, command, tmp_path, random):
    face = ganprior.load_prior("celeba-dcgan")(torch.randn(1, 100, generator=random) / 2)[0]
    truth = face.permute(1, 2, 0).numpy() if form == "jpeg" else face.mean(0).numpy()
    noisy = truth + np.random.default_rng(0).normal(0, 0.1, truth.shape)
    path = save(tmp_path / ("a.jpg" if form == "jpeg" else "a.png"), noisy)
    assert command("restore", path, "--problem", "denoise", "--out", tmp_path / "out") == 0
    restored = load(tmp_path / "out/a.png")
    assert decibels(truth, restored if form == "jpeg" else restored[..., 0]) > 29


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


def test_images_as_people_save_them_give_the_same_result(digit, restore, tmp_path):
    folder = tmp_path / "in"
    clean = Image.open(save(folder / "clean.png", digit))
    turned = Image.Exif()
    turned[0x0112] = 6
    clean.convert("P").save(folder / "palette.BMP")
    clean.convert("RGBA").save(folder / "été à deux.webp", lossless=True)
    clean.convert("CMYK").save(folder / "cmyk.tif")
    clean.rotate(90).save(folder / "turned.PNG", exif=turned)
    Image.fromarray(np.asarray(clean).astype("u2") * 257).save(folder / "deep.png")
    (folder / "Thumbs.db").write_text("stray")
    assert restore("super-resolve", folder, "--solver", "tv") == 0
    results = [load(path) for path in (tmp_path / "out").iterdir()]
    assert len(results) == 6 and all((result == results[0]).all() for result in results)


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
        ("dequantize", "give --levels"),
        ("denoise --solver mapp", "did you mean map"),
        ("blind-deblur --solver tv", "no unknowns"),
        ("deblur --kernel pickled.npy", "cannot read pickled.npy"),
        ("sensing --matrix vast.npy", "entries"),
    ],
)
def test_bad_options_are_explained(line, message, digit, restore, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "mask.png", np.array([[0, 1]]))
    np.save("pickled.npy", np.array([{}]))
    np.lib.format.open_memmap("vast.npy", "w+", "u1", (2**15, 2**15 + 1))
    problem, *options = line.split()
    assert restore(problem, save(tmp_path / "a.png", digit), *options) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_it_starts_without_the_heavy_libraries(digit, tmp_path):
    save(tmp_path / "a.png", digit)
    line = ["restore", "a.png", "--problem", "denoise", "--out", "out"]
    module = [sys.executable, "-X", "importtime", "-m", "lightning_modules.cli.main"]
    done = subprocess.run(
        [*module, *line], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "torch" in loaded and not {"lightning", "sympy", "wandb"} & loaded
