"""Evaluation on whole photographs of unequal sizes, under a prior for any size."""

import base64
import csv
import io
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import color, data
from skimage.metrics import peak_signal_noise_ratio

import ganprior
from ganprior.priors import save_prior
from ganprior.priors.denoiser import LocalDenoiser
from ganprior.priors.stationary import Stationary
from lightning_modules.data import whole
from lightning_modules.evaluation import run
from lightning_modules.evaluation.details import overview, pictures_of
from lightning_modules.evaluation.scoring import ScoringModule
from lightning_modules.evaluation.tasks import parse_tasks
from lightning_modules.reporting.privacy import anonymous_config, anonymous_task

PROBLEMS = (
    "[{name: denoise, test_set: CBSD68, solvers: [auto, tv, csgm]},"
    " {name: block-sensing, side: 8, share: 0.5, test_set: Set11, images: 1},"
    " {name: deblur, kernel: kernels, test_set: CBSD68},"
    " {name: super-resolve, factor: 3, filter: bicubic, test_set: Set5, luma: true, border: 3}]"
)
# A solver that takes no time: y enlarged if it is an image, and else grey.
INSTANT = """
import torch
def copy(y, operator, prior, shape):
    if y.ndim != 4:
        return torch.full((len(y), *shape), 0.5)
    return torch.nn.functional.interpolate(y, shape[1:])
"""


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [row | {"seconds": ""} for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    astronaut, camera = data.astronaut()[::4, ::4], data.camera()[::4, ::4]
    for name, pixels in {
        "CBSD68/a.png": astronaut[:40, 30:81],
        "CBSD68/b.png": camera[20:67, 40:73],
        "Set11/c.png": camera[10:45, 30:60],
        "Set11/d.png": camera[:20, :20],
        "Set5/e.png": astronaut[5:46, 40:72],
        "validation/f.png": astronaut[60:100, :50],
    }.items():
        (root / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / "photos" / name)
    (root / "photos/kernels").mkdir()
    np.save(root / "photos/kernels/line.npy", np.eye(3))
    untrained = ganprior.Prior(denoiser=LocalDenoiser(4), gaussian=Stationary())
    save_prior(untrained, root / "prior.safetensors")
    return root


@pytest.fixture(scope="module")
def line(folder):
    (folder / "instant.py").write_text(INSTANT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(whole, "TILE", 36)
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        yield (
            *("evaluate-solvers", "--config", "photo", "--prior", folder / "prior.safetensors"),
            *("--data_dir", folder, "--problems", PROBLEMS, "--solvers", "['instant:copy']"),
            *("--wandb.mode", "disabled", "--trainer.accelerator", "cpu"),
        )


@pytest.fixture(scope="module")
def out(command, line, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    assert command(*line, "--out", out) == 0
    return out


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(run, "write_report", lambda *_: None)


def test_each_problem_has_its_own_images_and_no_projection(out):
    rows = {(r["problem"], r["solver"], r["image_id"]) for r in read(out / "results.csv")}
    both = "CBSD68/a.png", "CBSD68/b.png"
    assert rows == {
        *(("denoise", solver, image) for solver in ("auto", "tv") for image in both),
        *(("deblur", "instant:copy", image) for image in both),
        ("block-sensing", "instant:copy", "Set11/c.png"),
        ("super-resolve", "instant:copy", "Set5/e.png"),
    }
    notes = {row["solver"]: row["note"] for row in read(out / "summary.csv")}
    assert notes["csgm"] == "not applicable: this solver needs a prior with a generator"


def test_a_grey_image_is_scored_whole_and_in_one_channel(out, folder):
    key = "tv", "CBSD68/b.png"
    (row,) = (r for r in read(out / "results.csv") if (r["solver"], r["image_id"]) == key)
    x = torch.tensor(np.array(Image.open(folder / "photos" / key[1])))[None, None] / 255
    y, operator = ganprior.simulate("denoise", x, ids=key[1:])
    found = ganprior.solve(y, operator, ganprior.Prior(), "tv", lam=float(row["lambda"])).x
    expected = peak_signal_noise_ratio(x.numpy(), found.numpy(), data_range=1)
    assert float(row["psnr"]) == pytest.approx(expected, abs=1e-3)


def test_lambda_is_found_to_an_eighth_of_a_decade(out):
    rows = read(out / "sweeps.csv")
    (best,) = (float(row["lambda"]) for row in rows if row["rule"] == "best-mean")
    others = np.array([float(row["lambda"]) for row in rows if not row["rule"]]) / best
    assert others[others > 1].min() < 1.34 and others[others < 1].max() > 1 / 1.34


def test_luma_scores_match_scikit_image_within_the_border(out, folder):
    (row,) = (r for r in read(out / "results.csv") if r["problem"] == "super-resolve")
    pixels = np.array(Image.open(folder / "photos/Set5/e.png"))[:39, :30]
    x = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
    y, _ = ganprior.simulate("super-resolve", x, ids=["Set5/e.png"], factor=3, filter="bicubic")
    enlarged = np.kron(y[0].clamp(0, 1).permute(1, 2, 0), np.ones((3, 3, 1)))
    lumas = (color.rgb2ycbcr(image)[3:-3, 3:-3, 0] for image in (pixels, enlarged))
    expected = peak_signal_noise_ratio(*lumas, data_range=255)
    assert float(row["psnr"]) == pytest.approx(expected, abs=1e-3)


def test_the_report_has_a_column_of_details_for_each_solver(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    pictures = re.findall(r'png;base64,([^"]*)" alt="([^"]*)', page)
    assert {label for _, label in pictures[:5]} == {
        "photograph",
        "truth",
        "measurement",
        "auto",
        "tv",
    }
    assert Image.open(io.BytesIO(base64.b64decode(pictures[0][0]))).size == (192, 2 * 192 + 2)
    assert "projection" not in page.partition("</style>")[2]


def test_the_frame_marks_the_detail_which_is_where_the_edges_are():
    truth = torch.zeros(1, 1, 256, 384)
    truth[..., 150:190, 300:340] = 1
    detail = pictures_of(truth, truth, whole.Photographs([], [], torch.load), slice(0, 1))
    assert detail.shape == (1, 3, 192, 192) and detail.sum() == 3 * 120**2
    down, across = (overview(truth)[0, 0] - overview(truth)[0, 1] == 1).nonzero().T * 2
    assert down.min() <= 150 < 188 <= down.max() <= down.min() + 64
    assert across.min() <= 300 < 338 <= across.max() <= across.min() + 64


def test_it_resumes_until_an_image_or_a_kernel_changes(
    command, line, folder, tmp_path, monkeypatch
):
    def fail(*_):
        raise OSError("the power went")

    jobs, work = [], ScoringModule.work
    monkeypatch.setattr(ScoringModule, "work", lambda *pair: jobs.append(pair[1]) or work(*pair))
    monkeypatch.setattr(run, "write_tables", fail)
    photos = shutil.copytree(folder / "photos", tmp_path / "photos")
    blur = "--problems", "[{name: deblur, kernel: kernels, test_set: CBSD68}]"
    for change, computed in (
        (lambda: None, 2),
        (lambda: None, 0),
        (lambda: np.save(photos / "kernels/line.npy", np.ones((3, 3))), 2),
        (lambda: shutil.copy(photos / "Set5/e.png", photos / "CBSD68/b.png"), 2),
    ):
        change()
        jobs.clear()
        assert command(*line, *blur, "--data_dir", photos, "--out", tmp_path / "out") == 1
        assert len(jobs) == computed


@pytest.mark.slow
def test_two_ranks_give_the_rows_of_one(command, line, out, tmp_path):
    fewer = "--problems", "[" + PROBLEMS.partition("},")[2], "--trainer.devices", 2
    assert command(*line, *fewer, "--out", tmp_path, apart=True) == 0
    assert read(tmp_path / "results.csv") == read(out / "results.csv")[4:]


def test_the_bundled_tests_run_on_any_folder(
    command, line, image_folder, tmp_path, no_report, capsys
):
    own = "--data_dir", image_folder, "--out", tmp_path / "out", "--images", 1
    problems = line.index("--problems")
    assert command(*line[:problems], *line[problems + 2 :], *own) == 0
    rows = [row for row in read(tmp_path / "out/results.csv") if row["solver"] == "instant:copy"]
    assert len(rows) == 12 and len({row["image_id"] for row in rows}) == 1
    assert not any("test_set" in row["setting"] or "kernel" in row["setting"] for row in rows)
    assert "has no standard test set" in capsys.readouterr().err


def test_a_prior_for_any_size_takes_digits_at_their_own(command, line, tmp_path, no_report):
    prior, rest = line[3:5], line[-4:]
    digits = "--dataset", "mnist", "--images", 2, "--problems", "[sensing]"
    solvers = "--solvers", "[gaussian, pgd]"
    assert command("evaluate-solvers", *prior, *rest, *digits, *solvers, "--out", tmp_path) == 0
    images = {row["solver"]: row["images"] for row in read(tmp_path / "summary.csv")}
    assert images == {"gaussian": "2", "pgd": "0"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--problems", "[{name: denoise, test_set: Set14}]"), "no test images in"),
        (("--problems", "[{name: denoise, test_set: validation}]"), "no test images in"),
        (("--problems", "[{name: denoise, border: 10}]"), "leaves nothing of 20×20"),
        (("--problems", "[{name: denoise, images: 0}]"), "not a valid images"),
        (("--problems", "[{name: denoise, luma: 1}]"), "not a valid luma"),
        (("--problems", "[separate]"), "images of one size"),
        (("--prior", "celeba-dcgan", "--dataset", "photos"), "a prior for any size"),
    ],
)
def test_what_cannot_work_gets_one_line(options, message, command, line, tmp_path, capsys):
    assert command(*line, *options, "--out", tmp_path / "out") == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_the_name_of_an_own_test_set_stays_at_home():
    problems = [{"name": "denoise", "test_set": ["SECRET", "Set5"]}]
    own, _ = map(anonymous_task, parse_tasks(problems, []))
    sent = f"{own} {anonymous_config({'problems': problems})}"
    assert "SECRET" not in sent and "Set5" in sent
