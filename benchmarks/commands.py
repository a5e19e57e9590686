"""What a user of the commands waits for: start-up, overhead, and a second rank."""

import csv
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from measuring import print_header, print_row

import ganprior
from lightning_modules.reporting.pictures import to_picture

GANPRIOR = "-m", "lightning_modules.cli.main"
UNTUNED = "--solvers", "[auto, map]", "--problems", "[{name: sensing, m: [70, 150]}, mri, inpaint]"


def seconds(*arguments, **environment):
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - started


def evaluation(out, images, *more, **environment):
    """Its wall time, and the time within `solve` and `project`."""
    settings = *UNTUNED, "--images", images, "--batch_size", 50, "--wandb.mode", "offline", *more
    settings += "--uncertainty_images", 0
    total = seconds(*GANPRIOR, "evaluate-solvers", *settings, "--out", out, **environment)
    with (out / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    # One projection serves every problem.
    once = [r for r in rows if r["solver"] != "projection" or r["problem"] == "mri"]
    return total, sum(float(row["seconds"]) for row in once)


def main():
    print_header("Work", "Seconds", "Against")
    for words in ["--help"], ["restore", "--help"], ["evaluate-solvers", "--help"]:
        print_row(f"`ganprior {' '.join(words)}`", seconds(*GANPRIOR, *words), "")
    with TemporaryDirectory() as name:
        folder, torch_alone = Path(name), seconds("-c", "import torch")
        faces = ganprior.load_prior("celeba-dcgan")(torch.randn(10, 100))
        for number, face in enumerate((faces + 0.05 * torch.randn_like(faces)).clamp(0, 1)):
            to_picture(face).save(folder / f"{number}.png")
        for problem, count in ("denoise", 1), ("colorize", 1), ("blind-deblur", 1), ("denoise", 10):
            files = (folder / f"{number}.png" for number in range(count))
            taken = seconds(
                *GANPRIOR, "restore", *files, "--problem", problem, "--out", folder / "o"
            )
            print_row(
                f"`restore`, {problem}, {count} faces",
                taken,
                f"`import torch`: {torch_alone:.2f} s",
            )

        start_up = seconds(*GANPRIOR, "evaluate-solvers", "--print_config")
        total, solving = evaluation(folder / "all", 300)
        extra = f"{(total - start_up) / solving - 1:.0%} over its {solving:.1f} s of solving"
        print_row("`evaluate-solvers`, beyond start-up", total - start_up, extra)
        one, two = (
            evaluation(folder / str(ranks), 300, "--trainer.devices", ranks, OMP_NUM_THREADS="1")[0]
            for ranks in (1, 2)
        )
        print_row(
            "The same on two ranks of one thread", two, f"{one / two:.2f} times one rank's speed"
        )


if __name__ == "__main__":
    main()
