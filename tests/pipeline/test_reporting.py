"""Tables, figures and the report, from scores that are planted."""

import json
import re
import shutil
import subprocess
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from lightning_modules.data import HeldOut
from lightning_modules.evaluation.entries import Case, Entry, Score
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.metrics import METRICS
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.sweep import Sweep, Trial
from lightning_modules.evaluation.tasks import parse_tasks
from lightning_modules.reporting import charts, labels, markup, tracking, wandb_results
from lightning_modules.reporting.figures import Saved
from lightning_modules.reporting.leaderboard import leaderboard
from lightning_modules.reporting.paper_tables import write_paper_tables
from lightning_modules.reporting.report import write_report
from lightning_modules.settings import WandbSettings

AWKWARD = r"_my 50% R&D $#{x}^~\ <λ|β> --"
PRIORS = "mnist-fc", f"SECRET/{AWKWARD}"
# Each solver's search, and how far it is behind on each of six images. auto ties with csgm.
PLANTED = {
    "auto": ("fast", [0.1, -0.1, 0.2, -0.1, 0.1, 0]),
    "csgm": ("fast", [0] * 6),
    "pgd": ("paper", [0.5, 0.51, 0.49, 0.5, 0.52, 0.48]),
}
# The mean PSNR peaks at 0.1, and the mean squared error is least at 1.
TRIALS = [Trial(0.1, 30, 0.9, [1e-5, 0.1]), Trial(1, 20, 0.9, [0.01] * 2), Trial(10, 9, 0.5, [0.2])]


@pytest.fixture(scope="module")
def results(prior, digits):
    (task,) = parse_tasks([{"name": "denoise", "noise": 0.1}], list(PLANTED))
    tasks = [replace(task, prior=name, names_prior=True) for name in PRIORS]
    test = HeldOut(digits[:6], [f"SECRET-{n}" for n in range(6)])

    def entry(task, solver, search, behind):
        scores = [
            Score(id_, {"psnr": x, "ssim": x / 50, "mse": 1 / x}, 0.01 * len(solver), "", seed)
            for seed in range(3)
            for id_, x in zip(test.ids, 20 + 2 * np.arange(6) + seed - behind, strict=True)
        ]
        cases = {
            name: Case(test.ids[n], 20 + n, digits[n : n + 1], 0.5 * digits[n : n + 1])
            for n, name in enumerate(["worst", "typical"])
        }
        history = torch.arange(1, 30).float() ** -torch.tensor([[1], [2], [len(solver)]])
        return Entry(task, solver, None, scores, digits[:6], "", search, {}, cases, history)

    own = copy(prior)
    own.info = {"dataset": "folder"}
    return Results(
        [Experiment(prior, tasks[:1]), Experiment(own, tasks[1:])],
        dict.fromkeys(tasks, test),
        [Sweep(tasks[0], "csgm", TRIALS, {"best-mean": TRIALS[1]})],
        {task: [entry(task, name, *each) for name, each in PLANTED.items()] for task in tasks},
        {},
        {},
        {name: METRICS[name] for name in ("psnr", "mse")},
    )


@pytest.fixture(scope="module")
def out(results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reporting")
    write_report(results, folder / "report.html", "planted", "")
    return folder


def test_the_best_and_its_ties_are_bold_and_a_fast_search_is_marked(out, results):
    table = (out / "tables/denoise-noise-0-1-scores.md").read_text("utf-8")
    block = [
        "| auto | **25.97** ± 3.94 | **0.0392** ± 0.0061 | 40.0 |",
        "| csgm† | **26.00** ± 3.93 | **0.0392** ± 0.0060 | 40.0 |",
        "| pgd | 25.50 ± 3.93 | 0.0400 ± 0.0063 | 30.0 |",
    ]
    assert table.count("\n".join(block)) == len(PRIORS)
    assert "6 test images, each averaged over 3 seeds" in table
    written = [path.read_text("utf-8") for path in out.glob("tables/*")]
    for text in *written, (out / "report.html").read_text("utf-8"), leaderboard(results):
        assert "fast search" in text and "It is not the authors" in text


def test_latex_and_markdown_escape_what_they_would_read():
    cells = [markup.Cell("[a_b] 5% & |λ|"), markup.Cell("−1.0", "0.2", bold=True)]
    table = markup.Table("", ["", ""], {"": [cells]})
    row = r"{[}a\_b] 5\% \& $|$$\lambda$$|$ & \textbf{$-$1.0} {\scriptsize $\pm$\,0.2} \\"
    assert row in markup.latex(table, "")
    assert r"| \[a\_b\] 5% \& \|λ\| | **−1.0** ± 0.2 |" in markup.markdown(table)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(out, tmp_path):
    quiet = "-interaction=nonstopmode", "-output-directory", tmp_path
    run = subprocess.run(["pdflatex", *quiet, "all.tex"], cwd=out / "tables", capture_output=True)
    if missing := re.search(rb"File `(\w+\.sty)' not found", run.stdout):
        pytest.skip(f"LaTeX lacks {missing[1].decode()}")
    assert run.returncode == 0 and b"Overfull" not in run.stdout, run.stdout


def test_each_figure_is_a_column_wide_in_both_formats_with_no_type_3_font(out):
    kinds = "time", "convergence", "pictures", "cases", "sweep-lam"
    names = {path.stem for path in out.glob("figures/*")}
    assert names > {"denoise-noise-0-1-scores", *(f"mnist-fc-denoise-noise-0-1-{k}" for k in kinds)}
    for name in names:
        pdf, svg = ((out / f"figures/{name}.{kind}").read_bytes() for kind in ("pdf", "svg"))
        assert b"/MediaBox [ 0 0 234 " in pdf and b"/Type3" not in pdf and b'width="234pt"' in svg


def test_a_figure_that_the_run_no_longer_has_goes_and_the_users_stays(out, results, tmp_path):
    shutil.copytree(out, tmp_path, dirs_exist_ok=True)
    (tmp_path / "figures/mine.pdf").touch()
    kept = Saved("", "", "denoise-noise-0-1-scores", "", [], b"")
    write_paper_tables(results, tmp_path / "tables", [kept])
    left = {path.name for path in tmp_path.glob("figures/*")}
    assert left == {"mine.pdf", f"{kept.name}.pdf", f"{kept.name}.svg"}


def test_error_bars_are_the_tables_intervals(results):
    axes = charts.time_chart(results, results.entries[1:3], "psnr").axes[0]
    (bar,) = axes.containers[0].lines[2][0].get_segments()
    np.testing.assert_allclose(bar, [[40, 26 - 3.927], [40, 26 + 3.927]], atol=1e-3)


def test_the_star_is_the_peak_of_its_curve(results):
    curve, star = charts.sweep_chart(results, results.sweeps).axes[0].lines
    assert star.get_xydata().tolist() == [max(curve.get_xydata().tolist(), key=lambda xy: xy[1])]


def test_the_report_shows_priors_seeds_and_cases(out):
    page = (out / "report.html").read_text("utf-8")
    assert "Seeds: 0, 1, 2" in page and "25.00 to 27.00" in page and "R&amp;D" in page
    assert page.count('alt="pgd, worst"') == len(PRIORS)


def test_file_names_are_plain_and_distinct():
    titles = [("shift by=-1", "a"), ("shift by=1", "a"), ("../É/" + "x" * 300, "b")]
    assert labels.file_names(titles)[:2] == ["shift-by-1-a", "shift-by-1-a-2"]
    assert re.fullmatch("x{100,200}-b", labels.file_names(titles)[2])


def test_wandb_has_times_seeds_convergence_and_cases_but_no_path(results, read_wandb, tmp_path):
    with tracking.wandb_run(WandbSettings(), tmp_path, "evaluate", {}, ["mnist"]) as run:
        wandb_results.log_results(run, results)
    history = [record["item"] for record in read_wandb(tmp_path)["history"]]

    def curve(metric, axis):
        key = f"{metric}_by_{axis}/mnist_fc_denoise_noise_0_1/csgm"
        return {item[axis]: item[key] for item in history if key in item}

    assert curve("psnr", "seconds") == {0.04: 26}
    assert curve("psnr", "seed") == {0: 25, 1: 26, 2: 27}
    assert curve("remaining_fall", "solver_step")[2] == pytest.approx(0.25, abs=0.01)
    files = {p.name: p.read_bytes() for p in tmp_path.glob("wandb/offline-*/files/media/*/*/*")}
    assert sum(name.startswith("mnist_fc") for name in files) == 2 == str([*files]).count(".png")
    assert "SECRET" not in json.dumps(history)
    assert not any(b"SECRET/" in content for content in files.values())
