"""The mean PSNR of every solver on every problem that it serves, compared with a recorded run.

It fails if a mean has fallen by more than 0.2 dB. The images are validation images, and it uses one
thread, since the number of threads changes the rounding. Faces and `end-to-end` need `--data_dir`.
Times can be compared only with a record from the same machine.
"""

import argparse
import csv
import sys
import time
from collections import Counter
from itertools import product
from pathlib import Path

import torch
from tables import print_header, print_row

from ganprior import SOLVERS, InputError, learn_dictionary, load_prior, simulate, solve
from ganprior.simulation import PROBLEMS, find_simulation
from lightning_modules.data import DATASETS
from lightning_modules.evaluation.learned import SLOW
from lightning_modules.evaluation.metrics import all_metrics
from lightning_modules.training.end_to_end import train_end_to_end

RECORD = Path(__file__).with_name("accuracy.csv")
KEY = "prior", "problem", "solver"
ALLOWED_FALL = 0.2
# The number of images, and of measurements under a matrix.
SIZES = {"mnist-fc": (16, 100), "celeba-dcgan": (3, 1000)}
BRIEF_TRAINING = 20


def learned_options(prior, data, m, solvers):
    """Both learn only briefly: the record is there to show changes, not to rank them."""
    options = {}
    if "dictionary" in solvers:
        others = data.held_out("validation", 100).images[50:]
        options["dictionary"] = {"atoms": learn_dictionary(others, 32, BRIEF_TRAINING)}
    if "end-to-end" in solvers and data.folder:
        sensing = find_simulation("sensing", m=m)
        options["end-to-end"] = {"network": train_end_to_end(prior, sensing, data, BRIEF_TRAINING)}
    return options


def measure(name, options):
    prior, (count, m) = load_prior(name), SIZES[name]
    data = DATASETS[prior.info["dataset"]](options.data_dir, prior.image_shape, batch_size=8)
    images = data.held_out("validation", 2 * count).images
    learned = learned_options(prior, data, m, options.solvers)
    for problem in options.problems:
        mixed = "separate" in problem
        x = images.unflatten(0, (count, 2)) if mixed else images[:count]
        size = {"m": m} if hasattr(find_simulation(problem), "m") else {}
        for solver in options.solvers:
            try:
                y, operator = simulate(problem, x, **size)
                priors, extra = (prior, prior) if mixed else prior, learned.get(solver, {})
                started = time.process_time()
                estimate = solve(y, operator, priors, solver, **extra).x
            except InputError:  # The pair does not apply. The comparison notices a lost one.
                continue
            seconds, decibels = (
                time.process_time() - started,
                all_metrics(operator.aligned(estimate, x), x)[0],
            )
            yield (name, problem, solver), sum(decibels) / count, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--priors", nargs="+", choices=SIZES)
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS))
    parser.add_argument("--solvers", nargs="+", default=[s for s in SOLVERS if s not in SLOW])
    parser.add_argument("--against", type=Path, default=RECORD, help="The recorded run.")
    parser.add_argument("--record", type=Path, help="Write the record there, updated by this run.")
    options = parser.parse_args()
    priors = options.priors or (list(SIZES) if options.data_dir else ["mnist-fc"])
    if not options.data_dir:
        options.solvers = [solver for solver in options.solvers if solver != "end-to-end"]
    torch.set_num_threads(1)
    with options.against.open() as file:
        recorded = {tuple(row[name] for name in KEY): row for row in csv.DictReader(file)}

    rows, fallen, now, before = {}, 0, Counter(), Counter()
    print_header("Prior", "Problem", "Solver", "dB", "Change", "s", "Recorded s")
    for key, decibels, seconds in (row for prior in priors for row in measure(prior, options)):
        rows[key] = f"{decibels:.2f}", f"{seconds:.3f}"
        earlier = recorded.get(key, {"psnr": decibels, "seconds": seconds})
        change = decibels - float(earlier["psnr"])
        fallen += change < -ALLOWED_FALL
        now[key[::2]] += seconds
        before[key[::2]] += float(earlier["seconds"])
        print_row(*key, rows[key][0], f"{change:+.2f}", seconds, earlier["seconds"])
    print_header("Prior", "Solver", "Time over the recorded one")
    for key in now:
        print_row(*key, now[key] / before[key])

    if options.record:
        kept = {key: (row["psnr"], row["seconds"]) for key, row in recorded.items()} | rows
        with options.record.open("w", newline="") as file:
            table = [(*KEY, "psnr", "seconds"), *(key + cells for key, cells in kept.items())]
            csv.writer(file, lineterminator="\n").writerows(table)
    asked = product(priors, options.problems, options.solvers)
    lost = [key for key in asked if key in recorded and key not in rows]
    if fallen or lost:
        sys.exit(f"{fallen} means fell by over {ALLOWED_FALL} dB; no longer served: {lost}")


if __name__ == "__main__":
    main()
