"""What a user of the commands waits for, from a cold start, and their peak memory by GNU time."""

import argparse
import csv
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from tables import print_header, print_row

import ganprior
from lightning_modules.cli.main import COMMANDS
from lightning_modules.cli.restore import restorable
from lightning_modules.reporting.pictures import to_picture

GANPRIOR = "-m", "lightning_modules.cli.main"
UNTUNED = "--solvers", "[auto, map]", "--problems", "[{name: sensing, m: [70, 150]}, mri, inpaint]"
START_UP = """
import lightning_modules.cli.evaluate_solvers
from lightning_modules.cli.loading import uncollected
with uncollected():
    import lightning_modules.evaluation.run
import wandb
"""
OFFLINE = "--wandb.mode", "offline"


def run(*arguments, **environment):
    """Seconds and megabytes."""
    command = ["/usr/bin/time", "--format=%M", sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    done = subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - started, int(done.stderr.split()[-1]) // 1024


def restore(folder):
    prior = ganprior.load_prior("celeba-dcgan")
    faces = prior(torch.randn(100, prior.latent_dim))
    faces = (faces + 0.03 * torch.randn_like(faces)).clamp(0, 1)  # Out of the generator's range.
    damaged = {
        "super-resolve": torch.nn.functional.avg_pool2d(faces, 4),
        "deblur": (blurred := ganprior.operators.blur(torch.eye(5) / 5)(faces)),
        "blind-deblur": blurred,
        "separate": faces.lerp(faces.roll(1, 0), 0.4),
        "dequantize": (2 * faces).round() / 2,
    }
    matrix = ganprior.operators.Matrix.gaussian(700, faces[0].numel())
    for name, array in ("matrix", matrix.matrix), ("kernel", torch.eye(5)), ("y", matrix(faces)[0]):
        np.save(folder / f"{name}.npy", array)
    to_picture(torch.nn.functional.pad(torch.ones(1, 20, 20), [22] * 4)).save(folder / "mask.png")
    torch_alone = min(run("-c", "import torch")[0] for _ in range(3))
    for problem, count in [
        *((problem, 1) for problem in restorable()),
        ("denoise", 10),
        ("denoise", 100),
    ]:
        files = [
            folder / f"{number}.{'jpg' if problem == 'dejpeg' else 'png'}"
            for number in range(count)
        ]
        for file, face in zip(files, damaged.get(problem, faces), strict=False):
            to_picture(face).save(file)
        words = [folder / "y.npy"] if problem == "sensing" else files
        words += [] if problem == "dejpeg" else ["--prior", "celeba-dcgan"]
        for option in (each.name for each in restorable()[problem].options if each.required):
            words += [f"--{option}", next(folder.glob(f"{option}.*"))]
        seconds, peak = run(
            *GANPRIOR, "restore", *words, "--problem", problem, "--out", folder / "o"
        )
        beyond = f"{seconds - torch_alone:.1f} s beyond `import torch`"
        print_row(f"`restore`, {problem}, {count}", seconds, peak, beyond)


def evaluation(out, images, *more, **environment):
    """Seconds, megabytes, and the seconds within `solve` and `project`."""
    settings = *UNTUNED, *OFFLINE, "--images", images, "--uncertainty_images", 0, *more
    seconds, peak = run(*GANPRIOR, "evaluate-solvers", *settings, "--out", out, **environment)
    with (out / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    # One projection serves every problem.
    once = [row for row in rows if row["solver"] != "projection" or row["problem"] == "mri"]
    return seconds, peak, sum(float(row["seconds"]) for row in once)


def evaluate(folder, data):
    start_up = min(run("-c", START_UP)[0] for _ in range(3))
    counts = (1, 10, 100, 1000) if data else (1, 10, 100)
    for count in counts:
        seconds, peak, solving = evaluation(folder / f"e{count}", count, *data)
        extra = (seconds - start_up) / solving - 1
        beyond = f"{extra:.0%} over {solving:.1f} s of solving, beyond {start_up:.1f} s of imports"
        print_row(f"`evaluate-solvers`, {count:,}", seconds, peak, beyond)
    one, two = (
        evaluation(folder / f"r{n}", counts[-1], *data, "--trainer.devices", n, OMP_NUM_THREADS="1")
        for n in (1, 2)
    )
    print_row(
        "The same, two ranks of one thread", *two[:2], f"{one[0] / two[0]:.2f} times one rank"
    )


def train(folder, data):
    for config in "mnist-fc", "celeba-dcgan":
        settings = "--config", config, *data, *OFFLINE, "--trainer.max_steps", 100
        measured = run(*GANPRIOR, "train-generator", *settings, "--out", folder / config)
        print_row(f"`train-generator`, {config}", *measured, "100 steps of each stage")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", help="With it, also 1,000 digits and training.")
    parser.add_argument("--only", choices=COMMANDS)
    options = parser.parse_args()
    data = ("--data_dir", options.data_dir) if options.data_dir else ()
    print_header("Work and images", "s", "MB", "")
    slowest = max(run(*GANPRIOR, command, "--help")[0] for command in COMMANDS)
    print_row("`--help`", slowest, "", "The slowest command")
    with TemporaryDirectory() as name:
        if options.only in (None, "restore"):
            restore(Path(name))
        if options.only in (None, "evaluate-solvers"):
            evaluate(Path(name), data)
        if options.only in (None, "train-generator") and data:
            train(Path(name), data)


if __name__ == "__main__":
    main()
