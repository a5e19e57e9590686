"""One run at a time in a folder, however many ranks it has and however it ends."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from lightning_modules.evaluation import run
from lightning_modules.evaluation.scoring import ScoringModule

GANPRIOR = sys.executable, "-m", "lightning_modules.cli.main"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def meanwhile(evaluation_line, command, tmp_path, monkeypatch):
    """Calls a function while an evaluation is at its first job."""
    monkeypatch.chdir(tmp_path)
    work = ScoringModule.work

    def during_evaluation(action):
        def first_job(*pair):
            monkeypatch.setattr(ScoringModule, "work", work)
            action()
            return work(*pair)

        monkeypatch.setattr(ScoringModule, "work", first_job)
        assert command(*evaluation_line) == 0
        assert ScoringModule.work is work

    return during_evaluation


def test_a_second_run_is_refused_and_writes_nothing(
    evaluation_line, meanwhile, command, mnist_folder, tmp_path, capsys
):
    train = "train-generator", "--data_dir", mnist_folder, "--trainer.max_steps", 1

    def start_others():
        before = contents(tmp_path)
        for other in (
            evaluation_line,
            (*evaluation_line, "--seed", 1),
            train,
            (*train, "--trainer.devices", 2),
        ):
            capsys.readouterr()
            assert command(*other, "--trainer.accelerator", "cpu", "--out", "runs/demo") == 1
            assert "runs/demo is in use by another run" in capsys.readouterr().err
            assert contents(tmp_path) == before

    meanwhile(start_others)
    assert not (tmp_path / "runs/demo/.lock").exists()


def test_a_training_holds_its_folder(command, mnist_folder, tmp_path, monkeypatch, capsys):
    train = "train-generator", "--data_dir", mnist_folder, "--wandb.mode", "disabled"

    def start_another(*_, **__):
        monkeypatch.undo()
        raise SystemExit(command(*train, "--trainer.max_steps", 1, "--out", tmp_path))

    monkeypatch.setattr("lightning.Trainer.fit", start_another)
    with pytest.raises(SystemExit, match="1"):
        command(*train, "--out", tmp_path)
    assert "in use by another run" in capsys.readouterr().err


def test_a_default_folder_that_is_in_use_gets_a_number(
    evaluation_line, meanwhile, command, tmp_path
):
    meanwhile(lambda: command(*evaluation_line, "--seed", 1))
    for name, seed in ("demo", 0), ("demo-2", 1):
        assert f"seed: {seed}" in (tmp_path / "runs" / name / "config.yaml").read_text()
        assert (tmp_path / "runs" / name / "results.csv").exists()


@pytest.mark.slow
def test_slurms_ranks_take_the_first_ranks_folder(evaluation_line, command, tmp_path, monkeypatch):
    """The other rank cannot tell that runs/demo is in use by a third party."""
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    slurm = {"SLURM_NTASKS": 2, "SLURM_JOB_NAME": "job", "SLURM_NODEID": 0, "MASTER_PORT": port}
    slurm |= {"SLURM_NTASKS_PER_NODE": 2}
    ranks = []

    def start_ranks(*_):
        for rank in 0, 1:
            own = slurm | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "MASTER_ADDR": "127.0.0.1"}
            environment = os.environ | {name: str(value) for name, value in own.items()}
            line = *GANPRIOR, *evaluation_line, "--batch_size", "1", "--trainer.devices", "2"
            ranks.append(subprocess.Popen(line, env=environment))
        raise SystemExit([rank.wait(300) for rank in ranks])

    monkeypatch.setattr(run, "with_learned", start_ranks)
    with pytest.raises(SystemExit) as ending:
        command(*evaluation_line)
    assert ending.value.code == [0, 0]
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["demo-2"]
    assert (tmp_path / "runs/demo-2/results.csv").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="It needs process groups.")
@pytest.mark.slow
def test_sigterm_ends_every_rank_while_the_first_waits_for_another(evaluation_line, tmp_path):
    (tmp_path / "endless.py").write_text(
        "import os, pathlib, time\n"
        "def solver(y, operator, prior):\n"
        "    pathlib.Path('rank' + os.environ['LOCAL_RANK']).touch()\n"
        "    while os.environ['LOCAL_RANK'] == '1' or not os.path.exists('rank1'):\n"
        "        time.sleep(0.05)\n"
        "    return y\n"
    )
    own = "--solvers", "['endless:solver']", "--images", "2", "--batch_size", "1"
    line = *GANPRIOR, *evaluation_line, *own, "--trainer.devices", "2", "--out", "out"
    first = subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, start_new_session=True)
    try:
        while len(list(tmp_path.glob("out/unfinished/Scoring*"))) < 3 and first.poll() is None:
            time.sleep(0.05)
        first.terminate()
        errors = first.communicate(timeout=120)[1].decode()
        assert first.returncode == 143
        assert errors.endswith("\nerror: stopped by SIGTERM before the end\n")
        assert errors.count("error") == 1 and "Traceback" not in errors
        with pytest.raises(ProcessLookupError):
            os.killpg(first.pid, 0)
        assert not list((tmp_path / "out").rglob(".*"))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(first.pid, signal.SIGKILL)
