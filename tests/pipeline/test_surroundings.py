"""Signals, full disks, odd names, narrow encodings and a home that cannot be written."""

import csv
import errno
import io
import logging
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import yaml
from PIL import Image

from ganprior.priors import save_prior
from lightning_modules.cache_folder import cache_folder
from lightning_modules.cli import evaluate_solvers, train_generator
from lightning_modules.cli.main import COMMANDS
from lightning_modules.cli.parsing import new_parser

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="They use Linux's files and limits."
)

# It is not UTF-8, and would clear the screen.
ODD = os.fsdecode(b"caf\xe9\x1b[2J")
SPELT = r"caf\udce9\x1b[2J"


@pytest.fixture
def lines(evaluation_line, mnist_folder, image_folder, tmp_path, monkeypatch):
    """For each command: its arguments, and something that it calls in the middle of its work."""
    monkeypatch.chdir(tmp_path)
    train = "--data_dir", mnist_folder, "--trainer.max_steps", 2, "--validation_images", 1
    return {
        "restore": (
            ["restore", image_folder / "0.png", "--problem", "denoise", "--out", "out"],
            "torch.nn.Module.__call__",
        ),
        "train-generator": (
            ["train-generator", *train, "--wandb.mode", "offline", "--out", "out"],
            "torch.optim.Adam.zero_grad",
        ),
        "evaluate-solvers": ([*evaluation_line, "--out", "out"], "torch.save"),
        "dashboard": (
            ["dashboard", "--dry_run"],
            "lightning_modules.evaluation.images.parse_tasks",
        ),
    }


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_signal_is_one_line(name, number, lines, command, tmp_path, monkeypatch, capsys):
    arguments, step = lines[name]
    monkeypatch.setattr(step, lambda *_, **__: signal.raise_signal(number))
    handler = signal.getsignal(number)
    assert command(*arguments) == 128 + number
    errors = capsys.readouterr().err
    assert errors.splitlines()[-1].startswith("error: stopped by") and "Traceback" not in errors
    assert signal.getsignal(number) == handler
    assert not list(tmp_path.glob("out/.*"))


def test_a_signal_during_a_finaliser_is_not_lost(command, monkeypatch):
    class Doomed:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def work(_):
        Doomed()
        for _ in range(3000):
            time.sleep(0.01)

    monkeypatch.setattr(evaluate_solvers, "run", work)
    assert command("evaluate-solvers") == 130


def test_a_signal_during_imports_is_one_line(tmp_path):
    (tmp_path / "torch.py").write_text(
        "import signal\ntry: signal.raise_signal(signal.SIGINT)\nexcept: raise ImportError\n"
    )
    line = sys.executable, "-m", "lightning_modules.cli.main", "evaluate-solvers"
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "error: stopped by Ctrl-C before the end\n")


def assert_one_error(errors, cause):
    """Progress may come before it, but nothing after."""
    *before, last = errors.splitlines()
    assert re.fullmatch(f"error: .*{cause}.*", last)
    assert not re.search("error|traceback|warning", "".join(before), re.IGNORECASE)


@pytest.mark.parametrize(
    ("name", "limit", "file"),
    [
        ("restore", 100, "0.png"),
        ("evaluate-solvers", 2000, "ScoringModule-"),
        ("train-generator", 2000, ".safetensors"),
        ("train-generator", 12_000_000, "last.ckpt"),
    ],
)
def test_a_write_that_fails_names_its_file(name, limit, file, lines, command, tmp_path, capsys):
    """A limit on the size of files makes writes fail halfway, as a full disk does."""
    import resource

    untracked = [] if name == "restore" else ["--wandb.mode", "disabled"]
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, earlier[1]))
    try:
        status = command(*lines[name][0], *untracked)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)
    assert status == 1
    assert_one_error(capsys.readouterr().err, f"{file}.*too large")
    assert not list(tmp_path.glob("out/**/.*"))


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT, errno.EFBIG])
def test_a_full_disk_ends_a_restore(number, command, image_folder, tmp_path, monkeypatch, capsys):
    write = Mock(side_effect=OSError(number, os.strerror(number)))
    monkeypatch.setattr("ganprior.files.png.write", write)
    inputs = image_folder / "0.png", image_folder / "1.png"
    assert command("restore", *inputs, "--problem", "denoise", "--out", tmp_path / "out") == 1
    assert_one_error(capsys.readouterr().err, f"0.png.*{os.strerror(number)}")
    assert write.call_count == 1


def test_full_standard_output_is_one_line():
    line = sys.executable, "-m", "lightning_modules.cli.main", "evaluate-solvers", "--print_config"
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, env=environment)
    assert done.stderr == b"error: standard output: No space left on device\n"
    assert done.returncode == 1


@pytest.mark.skipif(not find_spec("triton"), reason="this build of PyTorch has no Triton")
def test_quick_imports_leave_no_warning_at_exit():
    code = "from lightning_modules.cli.loading import *\nwith uncollected(): import triton"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b""


def test_a_library_whose_log_is_full_prints_no_traceback(command, monkeypatch, capsys):
    """W&B's log lies in the run's folder, so it fills with the disk."""
    with Path("/dev/full").open("wb", buffering=0) as full:
        handler = logging.StreamHandler(io.TextIOWrapper(full, write_through=True))
        record = logging.makeLogRecord({"msg": "starting backend"})
        monkeypatch.setattr(evaluate_solvers, "run", lambda _: handler.emit(record))
        assert command("evaluate-solvers") == 0
    assert capsys.readouterr().err == ""


def test_odd_names_stay_text(command, colour_prior, image_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for path in list(image_folder.iterdir()):
        path.rename(image_folder / f"{ODD}{path.name}")
    image_folder.rename(ODD)
    save_prior(colour_prior, "prior.safetensors")
    Image.fromarray(np.eye(12, dtype=bool)).save("\x1b[2J.png")
    problems = [{"name": "inpaint", "mask": "\x1b[2J.png"}]
    Path(f"{ODD}.yaml").write_text(yaml.safe_dump({"problems": problems}))
    own = "--config", f"{ODD}.yaml", "--prior", "prior.safetensors", "--data_dir", ODD
    for _ in "first", "again":
        assert command("evaluate-solvers", *own, "--solvers", "[map]", "--images", 1) == 0
    out, shown = Path("runs", ODD), capsys.readouterr()
    assert r"mask=\x1b[2J.png" in shown.out and f"runs/{SPELT}/report.html" in shown.err
    written = [(out / name).read_text("utf-8") for name in ("report.html", "config.yaml")]
    assert "\x1b" not in "".join([*shown, *written])
    assert yaml.safe_load(written[1])["data_dir"] == ODD
    with (out / "results.csv").open(encoding="utf-8") as file:
        assert {row["image_id"][: len(SPELT)] for row in csv.DictReader(file)} == {SPELT}


@pytest.mark.parametrize("name", COMMANDS)
def test_an_odd_name_in_an_error_stays_text(name, command, tmp_path, capsys):
    path = tmp_path / f"{ODD}\n.png"
    own = (
        [path, "--problem", "denoise", "--out", tmp_path]
        if name == "restore"
        else ["--config", path]
    )
    assert command(name, *own) == 1
    errors = capsys.readouterr().err
    assert rf"{SPELT}\n.png" in errors and "\x1b" not in errors


def test_an_unknown_option_stays_text(command, capsys):
    with pytest.raises(SystemExit):
        command("restore", "a.png", "--out", "out", f"--{ODD}")
    assert SPELT in capsys.readouterr().err


def output_in(encoding, command, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding))
    with suppress(SystemExit):
        command(*arguments)
    return written.getvalue()


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_any_encoding_shows_the_help_and_a_valid_config(encoding, command, monkeypatch):
    for words in [], *([name] for name in COMMANDS):
        assert b"usage: ganprior" in output_in(encoding, command, monkeypatch, *words, "--help")
    asked = "train-generator", "--out", "éλ", "--print_config"
    assert yaml.safe_load(output_in(encoding, command, monkeypatch, *asked))["out"] == "éλ"


def required_settings():
    evaluate_solvers.add_settings(evaluation := new_parser("evaluate-solvers", None))
    parsers = {"evaluate-solvers": evaluation, "train-generator": train_generator.build_parser()}
    for name, parser in parsers.items():
        for key, default in parser.get_defaults().items(branches=True):
            if default is not None:
                yield name, key


def test_a_key_with_no_value_is_one_line(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, key in required_settings():
        Path("mine.yaml").write_text(key.replace(".", ":\n  ") + ":\n")
        assert command(name, "--config", "mine.yaml", "--data_dir", "nowhere") == 1
        assert capsys.readouterr().err == f"error: the setting {key} has no value\n"


def test_the_cache_needs_no_home(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
    for name in "GANPRIOR_CACHE", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    (cache_folder("mine") / "kept").touch()
    assert (cache_folder("mine") / "kept").exists()
