"""What an evaluation may reuse: its own finished jobs, and what was learned for it."""

import csv
import shutil
import sys
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from ganprior import project
from ganprior.priors import save_prior
from lightning_modules.data import MnistData
from lightning_modules.evaluation import fingerprints, learned, projection, run
from lightning_modules.evaluation.scoring import ScoringModule

SOLVER = "def guess(y, operator, prior): return 0 * y + {}\n"
OPERATOR = "def dim(x, **files): return {} * x\n"


def save_mask(columns):
    Image.fromarray(np.tile(np.arange(12) < columns, (12, 1))).save("mask.png")


def scores(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [row | {"seconds": ""} for row in csv.DictReader(file)]


@pytest.fixture
def evaluate(command, colour_prior, image_folder, tmp_path, monkeypatch):
    """Runs a user's experiment as a new process would, and gives the jobs that it computed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("GANPRIOR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(run, "write_report", lambda *_: None)  # Its charts are slow.
    monkeypatch.setattr(projection, "project", partial(project, thorough=False))  # So is this.
    (tmp_path / "my_solvers.py").write_text(SOLVER.format(0.5))
    (tmp_path / "my_index.py").write_text("from my_solvers import guess\n")
    (tmp_path / "my_optics.py").write_text(OPERATOR.format(0.5))
    save_mask(3)
    save_prior(colour_prior, "prior.safetensors")
    jobs, work = [], ScoringModule.work
    monkeypatch.setattr(ScoringModule, "work", lambda *pair: jobs.append(pair[1]) or work(*pair))

    def start(*more, finish=True):
        def fail(*_):
            raise OSError("the power went")

        jobs.clear()
        with monkeypatch.context() as patch:
            if not finish:
                patch.setattr(run, "write_tables", fail)
            status = command(
                *("evaluate-solvers", "--prior", "prior.safetensors", "--data_dir", image_folder),
                *("--problems", "[{name: inpaint, mask: mask.png}, 'my_optics:dim']"),
                *("--solvers", "['my_index:guess']", "--images", 1, "--out", "out"),
                *("--wandb.mode", "disabled", "--trainer.accelerator", "cpu", *more),
            )
        for name in "my_solvers", "my_index", "my_optics":
            sys.modules.pop(name, None)
        assert status == (0 if finish else 1)
        return len(jobs)

    return start


def darken_images(folder, _):
    for path in (folder / "images").iterdir():
        Image.open(path).point(lambda value: value // 2).save(path)


CHANGES = {
    "solver": lambda folder, _: (folder / "my_solvers.py").write_text(SOLVER.format(0.1)),
    "operator": lambda folder, _: (folder / "my_optics.py").write_text(OPERATOR.format(0.1)),
    "mask": lambda *_: save_mask(9),
    "images": darken_images,
    "package": lambda _, patch: patch.setattr(fingerprints, "package_digest", lambda: "newer"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_computes_its_scores_again(change, evaluate, tmp_path, monkeypatch):
    """Each of the two problems has a job for the solver, and one for the projection."""
    assert evaluate(finish=False) == 4
    CHANGES[change](tmp_path, monkeypatch)
    assert evaluate() == (4 if change in ("images", "package") else 2)
    assert len(list(tmp_path.glob("out/finished/Scoring*"))) == 4
    assert not (tmp_path / "out/unfinished").exists()


@pytest.mark.parametrize("named", ["~/optics/deep/psf.npy", "optics", "~/optics"])
def test_an_operators_files_and_folders_count(named, evaluate, tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    (psf := tmp_path / "optics/deep/psf.npy").parent.mkdir(parents=True)
    own = "--problems", f"[{{name: 'my_optics:dim', psf: '{named}', root: .}}]"
    for content, jobs in ("a", 2), ("a", 0), ("b", 2):
        psf.write_text(content)
        assert evaluate(*own, finish=False) == jobs


def test_only_damaged_jobs_are_computed_again(evaluate, tmp_path):
    evaluate(finish=False)
    *_, cut, flipped = sorted((tmp_path / "out/unfinished").rglob("ScoringModule*"))
    cut.write_bytes(cut.read_bytes()[:100])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    assert evaluate("--wandb.project", "another") == 2
    evaluate("--out", "whole")
    assert scores(tmp_path / "out/results.csv") == scores(tmp_path / "whole/results.csv")


def test_jobs_that_version_0_3_stored_are_computed_again(evaluate, tmp_path):
    evaluate(finish=False)
    shutil.rmtree(store := tmp_path / "out/unfinished")
    store.mkdir()
    torch.save([([("0", 99.0, 1.0, 0.0, 0.0, "converged")], None)], store / "ScoringModule-1.pt")
    assert evaluate() == 4


def test_a_network_follows_its_operator_and_the_scores_follow_it(evaluate, tmp_path, monkeypatch):
    trainings, train = [], learned.train_end_to_end
    monkeypatch.setattr(learned, "train_end_to_end", lambda *a: trainings.append(a) or train(*a))
    own = "--solvers", "[end-to-end]", "--problems", "[denoise]", "--training_steps", 1
    own += "--end_to_end", "{name: inpaint, mask: mask.png}"
    assert (evaluate(*own, finish=False), len(trainings)) == (2, 1)
    assert (evaluate(*own, finish=False), len(trainings)) == (0, 1)
    save_mask(9)
    assert (evaluate(*own, finish=False), len(trainings)) == (1, 2)

    for weights in (tmp_path / "cache").glob("*/weights"):
        weights.write_bytes(b"damaged")
    monkeypatch.setattr(learned, "train_end_to_end", lambda prior, *_: learned.new_network(prior))
    assert evaluate(*own) == 1


def test_learned_weights_follow_every_training_image_and_the_source(mnist_folder, monkeypatch):
    data = MnistData(mnist_folder, (1, 28, 28))
    images = data.training_images().copy()
    monkeypatch.setattr(data, "training_images", lambda: images)
    first = learned._folder(data, "dictionary")
    assert learned._folder(data, "dictionary") == first
    images[1, 0, 0, 0] ^= 1
    second = learned._folder(data, "dictionary")
    monkeypatch.setattr(fingerprints, "package_digest", lambda: "newer")
    assert len({first, second, learned._folder(data, "dictionary")}) == 3


def test_the_source_of_both_packages_counts(tmp_path, monkeypatch):
    digests = []
    for package in fingerprints.ganprior, fingerprints.lightning_modules:
        (source := tmp_path / package.__name__ / "deep/code.py").parent.mkdir(parents=True)
        with monkeypatch.context() as patch:
            patch.setattr(package, "__path__", [str(source.parent.parent)])
            for text in "a = 1", "a = 2":
                source.write_text(text)
                digests.append(fingerprints.package_digest.__wrapped__())
    assert len(set(digests)) == 4


def test_slurms_checkpoints_give_an_evaluation_no_weights(evaluate, tmp_path, monkeypatch):
    for name, value in {"NTASKS": "1", "JOB_NAME": "job", "PROCID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/hpc_ckpt_1.ckpt").write_text("of an earlier job")
    assert evaluate() == 4
