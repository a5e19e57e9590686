import csv
import re
import sys
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import pytest
import torch
from lightning import Trainer
from skimage.metrics import peak_signal_noise_ratio

import ganprior
from ganprior import simulation
from ganprior.operators import Function
from ganprior.priors import save_prior
from lightning_modules.data import MnistData
from lightning_modules.evaluation import learned, projection, run
from lightning_modules.evaluation.scoring import ScoringModule
from lightning_modules.evaluation.sweep import SweepModule
from lightning_modules.training import stages
from lightning_modules.training.end_to_end import train_end_to_end

SMALL = [
    *("--images", 5, "--validation_images", 2, "--batch_size", 2, "--trainer.accelerator", "cpu"),
    *("--problems", "[{name: sensing, m: [40, 80]}, {name: inpaint, mask: random}]"),
    *("--solvers", "[map, csgm, gaussian]", "--wandb.mode", "disabled"),
]


@pytest.fixture(scope="module", autouse=True)
def brief_prior(prior, tmp_path_factory):
    """In `SMALL`, as a file that every rank reads. Its projections are brief, to save time."""
    searches = {**prior.tuning.searches, "thorough": prior.tuning.searches["single"]}
    path = tmp_path_factory.mktemp("prior") / "digits.safetensors"
    save_prior(prior.with_parts(tuning=replace(prior.tuning, searches=searches)), path)
    SMALL.extend(["--prior", path])


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def without_time(rows):
    return [row | {"seconds": ""} for row in rows]


@pytest.fixture(scope="module")
def out(command, brief_prior, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluation")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As each of two ranks has. Some processors round by their number.
    try:
        assert command("evaluate-solvers", *SMALL, "--out", folder) == 0
    finally:
        torch.set_num_threads(threads)
    return folder


@pytest.fixture
def brief_projection(monkeypatch):
    """For tests that never read its scores. The thorough search would take most of their time."""
    monkeypatch.setattr(projection, "project", partial(ganprior.project, thorough=False))


@pytest.fixture
def tables_only(monkeypatch):
    """For tests that read only the CSV files. Charts are slow."""
    monkeypatch.setattr(run, "write_report", lambda *_: None)


def test_each_image_counts_once_for_every_solver_and_the_projection(out):
    rows = read(out / "results.csv")
    columns = (
        "problem setting solver image_id lambda psnr ssim mse seconds status prior seed search"
    )
    assert list(rows[0]) == columns.split()
    assert sorted((r["problem"], r["setting"], r["solver"], r["image_id"]) for r in rows) == sorted(
        (*task, solver, str(image))
        for task in [("sensing", "m=40"), ("sensing", "m=80"), ("inpaint", "mask=random")]
        for solver in ["map", "csgm", "gaussian", "projection"]
        for image in range(5)
    )


def test_a_row_is_what_the_library_gives(out, prior):
    rows = read(out / "results.csv")
    row = next(
        r for r in rows if (r["setting"], r["solver"], r["image_id"]) == ("m=80", "csgm", "3")
    )
    truth = MnistData(None, prior.image_shape).held_out("test", 4).images[3:]
    y, operator = ganprior.simulate("sensing", truth, ids=["3"], m=80)
    x = ganprior.solve(y, operator, prior, "csgm", lam=float(row["lambda"])).x
    expected = peak_signal_noise_ratio(truth.numpy(), x.numpy(), data_range=1)
    assert float(row["psnr"]) == pytest.approx(expected, abs=0.05)


def test_the_summary_is_the_mean_of_the_rows_at_the_swept_lambda(out):
    rows, sweeps = read(out / "results.csv"), read(out / "sweeps.csv")
    for summary in read(out / "summary.csv"):
        mine, swept = (
            [r for r in table if all(r[key] == summary[key] for key in ("setting", "solver"))]
            for table in (rows, sweeps)
        )
        assert float(summary["psnr"]) == pytest.approx(fmean(float(r["psnr"]) for r in mine), 1e-5)
        if summary["solver"] in ("map", "projection"):
            assert (summary["lambda"], swept) == ("", [])
            continue
        rules = {r["rule"]: r for r in swept}
        assert set(rules) == {"", "best-mean", "mean-of-best"}
        assert summary["lambda"] == rules["best-mean"]["lambda"]
        assert float(rules["best-mean"]["mse"]) == min(
            float(r["mse"]) for r in swept if not r["rule"]
        )


@pytest.mark.slow
def test_two_ranks_give_the_rows_of_one_from_its_stored_config(out, command, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    again = "--config", out / "config.yaml", "--out", tmp_path
    assert command("evaluate-solvers", *again, "--trainer.devices", 2, apart=True) == 0
    for name in "results.csv", "sweeps.csv":
        one, two = (without_time(read(folder / name)) for folder in (out, tmp_path))
        assert one == two
        assert len(one) > 50


@pytest.mark.slow
def test_a_rank_may_have_nothing_to_do(command, tmp_path):
    one_sweep = "--images", 1, "--problems", "[denoise]", "--solvers", "[gaussian]"
    two = "--trainer.devices", 2, "--out", tmp_path
    assert command("evaluate-solvers", *SMALL, *one_sweep, *two, apart=True) == 0
    assert len(read(tmp_path / "results.csv")) == 2


@pytest.mark.usefixtures("brief_projection", "tables_only")
def test_the_lectures_rule_can_be_chosen(command, tmp_path):
    rule = "--rule", "mean-of-best", "--problems", "[denoise]", "--solvers", "[lasso-dct]"
    command("evaluate-solvers", *SMALL, *rule, "--out", tmp_path)
    (chosen,) = (row for row in read(tmp_path / "sweeps.csv") if row["rule"] == "mean-of-best")
    assert {row["lambda"] for row in read(tmp_path / "results.csv")} == {"", chosen["lambda"]}


def test_the_report_needs_no_other_file(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    addresses = re.findall(r'(?:src|href)="([^"]*)', page)
    assert all(address.startswith(("data:image/", "#")) for address in addresses)
    assert sum(address.startswith("data:image/svg") for address in addresses) == 2 + 3 * 4
    assert sum(address.startswith("data:image/png") for address in addresses) == 3 * (2 + 4 * 3)


@pytest.mark.usefixtures("brief_projection")
@pytest.mark.slow
def test_a_new_problem_is_one_entry_and_unfit_solvers_are_listed(command, tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Squared(simulation.Simulation):
        def operator(self, x, ids, seed):
            return Function(torch.square)

    monkeypatch.setattr("ganprior.simulation.imaging.Squared", Squared, raising=False)
    monkeypatch.setitem(simulation.PROBLEMS, "squared", simulation.NamedProblem("imaging:Squared"))
    assert command("evaluate-solvers", *SMALL, "--problems", "[squared]", "--out", tmp_path) == 0
    notes = {row["solver"]: row["note"] for row in read(tmp_path / "summary.csv")}
    assert notes["gaussian"] == "not applicable: this solver needs a linear operator"
    assert notes["map"] == ""
    assert notes["gaussian"] in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("brief_projection")
def test_file_names_stay_text(command, colour_prior, image_folder, tmp_path):
    folder = image_folder.rename(tmp_path / "<b>é")
    for path in list(folder.iterdir()):
        path.rename(folder / f"=SUM(1,{path.name}")
    save_prior(colour_prior, tmp_path / "prior.safetensors")
    own = "--prior", tmp_path / "prior.safetensors", "--data_dir", folder, "--problems", "[denoise]"
    assert command("evaluate-solvers", *SMALL, *own, "--out", tmp_path / "out") == 0
    assert all(row["image_id"].startswith("'=SUM(1,") for row in read(tmp_path / "out/results.csv"))
    assert "&lt;b&gt;é" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("tables_only")
def test_a_prior_without_a_generator_scores_the_solvers_that_need_none(command, prior, tmp_path):
    path = tmp_path / "denoiser.safetensors"
    save_prior(prior.with_parts(generator=None, discriminator=None, encoder=None), path)
    own = "--prior", path, "--problems", "[denoise]", "--out", tmp_path / "out"
    assert command("evaluate-solvers", *SMALL, *own) == 0
    notes = {row["solver"]: row["note"] for row in read(tmp_path / "out/summary.csv")}
    lacking = "not applicable: this solver needs a prior with a generator"
    assert notes == {"gaussian": "", "map": lacking, "csgm": lacking}


@pytest.mark.usefixtures("brief_projection", "tables_only")
def test_other_results_are_never_overwritten(out, command, tmp_path, monkeypatch, capsys):
    before = (out / "results.csv").read_bytes()
    assert command("evaluate-solvers", *SMALL, "--seed", 1, "--out", out) == 1
    assert "results.csv of a run with other settings" in capsys.readouterr().err
    assert (out / "results.csv").read_bytes() == before

    monkeypatch.chdir(tmp_path)
    for seed in 0, 1, 0:
        tiny = "--images", 1, "--problems", "[denoise]", "--solvers", "[map]", "--seed", seed
        assert command("evaluate-solvers", *SMALL, *tiny) == 0
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["demo", "demo-2"]


@pytest.mark.usefixtures("brief_projection", "tables_only")
def test_other_weights_and_a_users_own_config_are_safe(
    command, colour_prior, image_folder, tmp_path, capsys
):
    path, out = tmp_path / "prior.safetensors", tmp_path / "out"
    own = "--prior", path, "--data_dir", image_folder, "--problems", "[denoise]", "--out", out
    save_prior(colour_prior, path)
    assert command("evaluate-solvers", *SMALL, *own, "--solvers", "[map]") == 0
    retrained = ganprior.load_prior(path)
    retrained.generator[0].weight.neg_()
    save_prior(retrained, path)
    assert command("evaluate-solvers", *SMALL, *own, "--solvers", "[map]") == 1
    assert "other settings or weights" in capsys.readouterr().err

    (tmp_path / "config.yaml").write_text("mine")
    assert command("evaluate-solvers", *SMALL, "--out", tmp_path) == 1
    assert (tmp_path / "config.yaml").read_text() == "mine"


@pytest.mark.usefixtures("tables_only")
def test_a_stopped_evaluation_repeats_no_finished_job(out, command, tmp_path, monkeypatch):
    jobs, work = [], ScoringModule.work

    def fail_once_at_the_fifth(self, job):
        jobs.append(job)
        if len(jobs) == 5:
            raise OSError("the power went")
        return work(self, job)

    monkeypatch.setattr(ScoringModule, "work", fail_once_at_the_fifth)
    assert command("evaluate-solvers", *SMALL, "--out", tmp_path) == 1
    assert command("evaluate-solvers", *SMALL, "--out", tmp_path, "--seed", 1) == 1
    monkeypatch.setattr(SweepModule, "work", None)
    assert command("evaluate-solvers", *SMALL, "--out", tmp_path) == 0
    assert len(jobs) == 3 * (1 + 3) * 3 + 1
    assert without_time(read(tmp_path / "results.csv")) == without_time(read(out / "results.csv"))
    assert not (tmp_path / "unfinished").exists()


@pytest.mark.usefixtures("tables_only")
@pytest.mark.slow
def test_mixtures_rotations_and_diagnoses_reach_the_tables(command, tmp_path):
    problems = (
        "[{name: blind-separate, solvers: [map, tv]},"
        " {name: sensing, m: 300, solvers: pgd}, {name: sensing, rotated: true, solvers: map}]"
    )
    assert (
        command(
            "evaluate-solvers", *SMALL, "--images", 2, "--problems", problems, "--out", tmp_path
        )
        == 0
    )
    summary = {(row["setting"], row["solver"]): row for row in read(tmp_path / "summary.csv")}
    assert len(summary) == 7
    assert "not applicable" in summary["noise=0.01", "tv"]["note"]
    assert float(summary["noise=0.01", "map"]["psnr"]) > 14
    upright, rotated = (
        summary[setting, "projection"]["psnr"] for setting in ("m=300", "m=100 rotated")
    )
    assert float(upright) > float(rotated) + 2
    (theory,) = read(tmp_path / "theory.csv")
    assert 0.6 < float(theory["srec"]) < 1 < float(theory["smoothness"])


@pytest.mark.usefixtures("brief_projection")
@pytest.mark.slow
def test_a_users_operator_and_solver_appear_everywhere(command, read_wandb, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "workshop.py").write_text(
        "def dim(x, gain): return gain * x\n"
        "def brighten(y, operator, prior, lam=0.04): return lam * y\n"
        "def peak(estimate, truth): return truth.amax((1, 2, 3)) + 2\n"
    )
    (tmp_path / "mine.yaml").write_text(
        "problems:\n- {name: 'workshop:dim', gain: 0.25, noise: 0}\n"
        "- {name: deepinv.physics.Inpainting, img_size: [[1, 28, 28]], mask: 0.5, solvers: [tv]}\n"
        "solvers: [map, 'workshop:brighten']\nimages: 2\n"
        "metrics: [psnr, 'workshop:peak']\n"
    )
    assert (
        command("evaluate-solvers", "--config", tmp_path / "mine.yaml", "--out", tmp_path / "o")
        == 0
    )
    summary = {row["solver"]: row for row in read(tmp_path / "o/summary.csv")}
    own = summary["workshop:brighten"]
    assert (own["setting"], own["lambda"], own["psnr"]) == ("gain=0.25 noise=0", "4", "100")
    assert float(summary["tv"]["psnr"]) > 15
    assert float(own["workshop:peak"]) == pytest.approx(3, abs=0.01)
    assert (own["converged"], summary["map"]["converged"]) == ("", "2")
    assert "workshop:brighten" in (tmp_path / "o/report.html").read_text(encoding="utf-8")
    key = "psnr_by_lambda/workshop_dim_gain_0_25_noise_0/workshop_brighten"
    assert key in str(read_wandb(tmp_path / "o")["history"])


@pytest.mark.usefixtures("brief_projection")
def test_uncertainty_reaches_the_report(command, tmp_path):
    asked = "--problems", "[inpaint]", "--solvers", "[auto]", "--uncertainty_images", 2
    assert (
        command("evaluate-solvers", *SMALL, *asked, "--wandb.mode", "offline", "--out", tmp_path)
        == 0
    )
    (row,) = read(tmp_path / "uncertainty.csv")
    assert row["images"] == "2" and 0.85 < float(row["coverage"]) < 1
    assert "auto, uncertainty" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("brief_projection", "tables_only")
@pytest.mark.slow
def test_what_an_experiment_needs_is_trained_once(command, mnist_folder, tmp_path, monkeypatch):
    problems = (
        "[{name: sensing, solvers: [end-to-end, dictionary, gaussian]},"
        " {name: mri, recipe: [mnist-complex, mnist-two-channel], solvers: [zero-filled]}]"
    )
    monkeypatch.setattr(stages, "measure_tuning", lambda prior, _: prior.tuning)
    quick = "--config", "mnist-outlook", "--data_dir", mnist_folder, "--problems", problems
    quick += "--images", 1, "--training_steps", 2, "--wandb.mode", "disabled"
    assert command("evaluate-solvers", *quick, "--out", tmp_path / "first") == 0
    monkeypatch.setattr(Trainer, "fit", None)
    monkeypatch.setattr(learned, "learn_dictionary", None)
    assert command("evaluate-solvers", *quick, "--out", tmp_path / "again") == 0
    first, again = (without_time(read(tmp_path / n / "results.csv")) for n in ("first", "again"))
    assert first == again and len(first) == 8


def test_end_to_end_learns_its_operator(prior, digits, mnist_folder):
    data = MnistData(mnist_folder, prior.image_shape, batch_size=16)
    network = train_end_to_end(prior, simulation.find_simulation("sensing"), data, steps=60)
    unseen = MnistData(None, prior.image_shape).held_out("test", 16).images
    y, operator = ganprior.simulate("sensing", unseen)
    refined = ganprior.solve(y, operator, prior, "end-to-end", network=network).x
    linear = ganprior.solve(y, operator, prior, "gaussian").x
    assert (refined - unseen).norm() < 0.85 * (linear - unseen).norm()
