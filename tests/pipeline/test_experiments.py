"""Several priors, seeds and labelled solvers, and a finished run that grows."""

import csv
import shutil
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import scipy.stats
import torch
import yaml
from skimage.metrics import peak_signal_noise_ratio

import ganprior
from ganprior.priors import save_prior
from lightning_modules.evaluation import experiment, fingerprints, projection, run
from lightning_modules.evaluation.reconstructions import batch_path
from lightning_modules.evaluation.tasks import parse_tasks
from lightning_modules.reporting.privacy import anonymous_config

LABORATORY = """
from dataclasses import dataclass
from ganprior.solvers import Solver, conclude

def gain(): return 1
def scale(y, operator, prior, lam=1.0, power=1): return gain() * lam * y.clamp(0) ** power

@dataclass(frozen=True, kw_only=True)
class Echo(Solver):
    def run(self, problem, prior): return conclude(problem, problem.y, "echo")
echo = Echo()
"""
METRIC = """
def largest(estimate, truth): return (estimate - truth).abs().amax((1, 2, 3))
largest.higher_is_better = False
"""
CONFIG = """
priors: [a.safetensors, b.safetensors]
seeds: [3, 4]
images: 3
batch_size: 2
problems: [denoise]
solvers:
  - {name: "lab:scale", label: Ours, lam: 1e-1}
  - {name: csgm, label: CSGM (paper), search: paper, steps: 3, restarts: 1, lam: [0.1, 1]}
save_reconstructions: true
wandb: {mode: disabled}
trainer: {accelerator: cpu}
out: out
"""


def read(name, folder="out"):
    with Path(folder, f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture(scope="module")
def bench(command, colour_prior, prior, tmp_path_factory):
    """A working folder with a finished run, and a function that runs its config again.

    That function gives the exit status, how many images each solver got, and the `Results`.
    """
    folder, solved, seen = tmp_path_factory.mktemp("bench"), Counter(), []
    (folder / "lab.py").write_text(LABORATORY)
    (folder / "mine.yaml").write_text(CONFIG)
    for name, size in ("a", 1), ("b", 0.5):
        torch.manual_seed(0)
        kind = ganprior.priors.Architecture("fc", latent_dim=int(4 * size), channels=1, size=28)
        generator = ganprior.priors.networks.new_generator(kind)
        tiny = ganprior.Prior(generator=generator, info={"dataset": "mnist"})
        save_prior(tiny, folder / f"{name}.safetensors")

    def solve(y, operator, prior, solver, **options):
        solved[solver] += len(y)
        return ganprior.solve(y, operator, prior, solver, **options)

    def project(x, prior):
        solved["projection"] += len(x)
        return ganprior.solve(x, ganprior.operators.Identity(), prior, "least-squares", steps=2)

    def report(results, settings, config, name, out):
        seen.append(results)
        run.write_tables(results, out)

    def evaluate(*arguments):
        solved.clear()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", [*sys.path])
            patch.setattr(sys, "dont_write_bytecode", True)
            patch.setattr(experiment, "solve", solve)
            patch.setattr(projection, "project", project)
            patch.setattr(run, "_report", report)
            status = command("evaluate-solvers", "--config", "mine.yaml", *arguments)
        sys.modules.pop("lab", None)
        return status, dict(solved), seen[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        status, _, results = evaluate()
    assert status == 0
    return folder, evaluate, results


@pytest.fixture
def evaluate(bench, tmp_path, monkeypatch):
    """In a copy of that folder."""
    monkeypatch.chdir(shutil.copytree(bench[0], tmp_path / "copy"))
    return bench[1]


def test_every_prior_seed_and_label_has_its_rows(evaluate):
    rows = read("results")
    assert sorted((r["prior"], r["seed"], r["solver"], r["search"]) for r in rows) == sorted(
        (f"{prior}.safetensors", seed, *solver)
        for prior in "ab"
        for seed in "34"
        for solver in [("Ours", ""), ("CSGM (paper)", "paper"), ("projection", "thorough")] * 3
    )
    ours = [r for r in rows if (r["solver"], r["prior"]) == ("Ours", "a.safetensors")]
    assert {(r["lambda"], r["status"]) for r in ours} == {("0.1", "unknown")}
    assert len({r["psnr"] for r in ours}) == 6
    assert {r["solver"] for r in read("sweeps")} == {"CSGM (paper)"}

    summary = next(r for r in read("summary") if r["solver"] == "Ours")
    means = [fmean(float(r["psnr"]) for r in ours if r["image_id"] == i) for i in "012"]
    low, high = scipy.stats.ttest_1samp(means, 0).confidence_interval()
    assert (summary["images"], summary["seeds"]) == ("3", "2")
    assert float(summary["psnr_ci95"]) == pytest.approx((high - low) / 2, rel=1e-3)


def test_a_saved_batch_is_what_the_library_gives(evaluate, bench):
    task = bench[2].tasks[1]
    saved = np.load("out" / batch_path(task, "CSGM (paper)", 4, 2))
    key = "b.safetensors", "CSGM (paper)", "4", "2"
    (row,) = (
        r for r in read("results") if (r["prior"], r["solver"], r["seed"], r["image_id"]) == key
    )
    y, operator = ganprior.simulate("denoise", torch.tensor(saved["truth"]), ids=["2"], seed=4)
    options = {"search": "paper", "steps": 3, "restarts": 1, "lam": float(row["lambda"]), "seed": 4}
    x = ganprior.solve(y, operator, ganprior.load_prior("b.safetensors"), "csgm", **options).x
    assert saved["image_id"].tolist() == ["2"]
    np.testing.assert_array_equal(saved["measurement"], y)
    np.testing.assert_array_equal(saved["estimate"], x)
    expected = peak_signal_noise_ratio(saved["truth"], saved["estimate"], data_range=1)
    assert float(row["psnr"]) == pytest.approx(expected, abs=1e-3)


def test_the_report_gets_histories_and_the_worst_case(bench):
    entries = {entry.solver: entry for entry in bench[2].entries}
    history = entries["CSGM (paper)"].history
    assert history.shape == (3, 3) and (history.diff() < 0).all()
    assert entries["Ours"].history is None
    first_seed = sorted((s.metrics["psnr"], s.image_id) for s in entries["Ours"].scores[:3])
    worst = entries["Ours"].cases["worst"]
    assert (worst.psnr, worst.image_id) == first_seed[0]
    pictured = peak_signal_noise_ratio(worst.truth.numpy(), worst.estimate.numpy(), data_range=1)
    assert pictured == pytest.approx(worst.psnr, abs=0.01)


@pytest.mark.parametrize(
    ("more", "solved", "rows"),
    [
        ((), {}, 0),
        (("--solvers+", "lab:echo"), {"lab:echo": 12}, 12),
        (("--seeds+", 0), {"lab:scale": 6, "csgm": 6}, 18),
        (("--problems+", "{name: inpaint, solvers: Ours}"), {"lab:scale": 12}, 24),
    ],
)
def test_a_finished_run_computes_only_what_is_new(more, solved, rows, evaluate):
    before = read("results")
    assert evaluate(*more)[:2] == (0, solved)
    after = read("results")
    assert len(after) == len(before) + rows and all(row in after for row in before)
    assert {row["status"] for row in after if row["solver"] == "lab:echo"} <= {"unknown"}


def test_a_second_prior_and_seed_add_to_a_configs_first(evaluate):
    Path("mine.yaml").write_text(
        CONFIG.replace("priors: [a.safetensors,", "prior: a.safetensors #")
    )
    own = "--out", "one", "--solvers", "[{name: 'lab:scale', label: Ours, lam: 0.1}]", "--seed", 4
    assert evaluate(*own)[:2] == (0, {"lab:scale": 3, "projection": 3})
    more = "--priors+", "b.safetensors", "--seeds+", 3
    assert evaluate(*own, *more)[:2] == (0, {"lab:scale": 9, "projection": 3})
    grown, whole = ([r | {"seconds": ""} for r in read("results", f)] for f in ("one", "out"))
    assert len(grown) == 24 and all(row in whole for row in grown)


def test_a_new_metric_needs_no_solving_but_for_a_damaged_batch(evaluate, bench):
    Path("lab.py").write_text(LABORATORY + METRIC)
    whole, damaged = ("out" / batch_path(task, "Ours", 3, 0) for task in bench[2].tasks)
    damaged.write_bytes(damaged.read_bytes()[:-100])
    status, solved, results = evaluate("--metrics+", "lab:largest")
    assert (status, solved) == (0, {"lab:scale": 2})
    assert [metric.higher_is_better for metric in results.metrics.values()] == [True, True, False]
    row = next(row for row in read("results") if row["solver"] == "Ours")
    expected = np.abs(np.load(whole)["estimate"] - np.load(whole)["truth"])[0].max()
    assert float(row["lab:largest"]) == pytest.approx(expected, rel=1e-5)


def rewrite(name, old, new):
    return lambda _: Path(name).write_text(Path(name).read_text().replace(old, new))


REFUSALS = {
    "other code": rewrite("lab.py", "return 1", "return 2"),
    "other code or images": lambda patch: patch.setattr(fingerprints, "package_digest", str),
    "other settings or weights": lambda _: shutil.copy("a.safetensors", "b.safetensors"),
    "other options, for Ours": rewrite("mine.yaml", "1e-1", "0.2"),
    "or weights, for CSGM": rewrite("mine.yaml", "[3, 4]", "[4, 3]"),
    "lacks Ours on denoise noise=0.1 with a.safetensors and seed 4": rewrite(
        "mine.yaml", ", 4", ""
    ),
    # As versions without a ledger left it.
    "other settings or code": lambda _: shutil.rmtree("out/finished"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_other_rows_are_refused_and_untouched(message, evaluate, monkeypatch, capsys):
    REFUSALS[message](monkeypatch)
    before = contents("out")
    assert evaluate("--solvers+", "lab:echo")[:2] == (1, {})
    assert message in capsys.readouterr().err
    assert contents("out") == before


def test_any_option_is_swept_with_the_best_lambda_for_each_value(evaluate):
    """The measurement is a quarter of the image, so only λ = 4 and the first power are exact."""
    Path("lab.py").write_text(LABORATORY + "def dim(x): return x / 4\n")
    own = "--prior", "a.safetensors", "--seed", 0, "--problems", "[{name: 'lab:dim', noise: 0}]"
    solver = "[{name: 'lab:scale', lam: [1, 4, 16], power: [2, 1, 0]}]"
    assert evaluate(*own, "--solvers", solver, "--out", "swept")[0] == 0
    row = read("summary", "swept")[0]
    assert (row["lambda"], row["options"], row["psnr"]) == ("4", "power=1", "100")
    grid = [(r["option"], r["value"]) for r in read("sweeps", "swept") if not r["rule"]]
    assert grid == [("power", v) for v in "012"] + [("lam", v) for v in ("1", "4", "16")]


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("solvers", "[{label: x}]", "has no name"),
        ("solvers", "[csgm, {name: csgm, lam: 1}]", "its own label"),
        ("solvers", "[{name: tv, label: projection}]", "cannot be a solver's label"),
        ("solvers", "[{name: csgm, restart: 2}]", "csgm: this solver has no option 'restart'"),
        ("solvers", "[{name: csgm, penalty: 2}]", "2 is not a valid penalty"),
        ("solvers", "[{name: csgm, lam: [1, -1]}]", "-1 is not a valid lam"),
        ("solvers", "[{name: csgm, search: [fast, paper]}]", "unknown search"),
        ("solvers", "[{name: map, lam: 1}]", "has no λ"),
        ("solvers", "[{name: csgm, seed: 1}]", "the evaluation sets seed"),
        ("solvers", "[{name: 'lab:scale', search: paper}]", "no search to set"),
        ("seeds", "[]", "at least one seed"),
        ("metrics", "[psrn]", "did you mean psnr"),
        ("metrics", "['torch:dist']", "a number for each image"),
    ],
)
def test_a_bad_setting_fails_before_any_solving(setting, value, message, evaluate, capsys):
    assert evaluate(f"--{setting}", value, "--out", "bad")[:2] == (1, {})
    assert message in capsys.readouterr().err and not Path("bad").exists()


def test_labels_that_differ_are_saved_apart():
    (task,), labels = parse_tasks(["denoise"], []), ["a b", "a_b", "A b", "a/b", "..", "é" * 300]
    names = [batch_path(task, label, 0, 0).parts[-3] for label in labels]
    assert len({name.lower() for name in names}) == 6 and all(len(name) < 255 for name in names)
    assert ".." not in names


def test_a_solvers_files_are_not_named_to_wandb():
    solvers = "[{name: 'lab:net', label: Our net, weights: /SECRET/net.pt}]"
    config = yaml.safe_load(f"solvers: {solvers}\nproblems: [{{name: mri, solvers: {solvers}}}]")
    sent = str(anonymous_config(config))
    assert "SECRET" not in sent and sent.count("Our net") == sent.count("lab:net") == 2
