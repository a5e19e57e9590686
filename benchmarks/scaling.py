"""Time, error and peak memory of `solve`, for every problem and solver, as the batch grows.

Each problem is solved by `auto`, and each solver gets a problem that it can serve. A count is left
out, as "–", once the last one predicts more than `--patience` seconds for it.
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from measuring import fresh_prior, options_parser, print_header, print_row, test_images, timed

import ganprior
from ganprior.simulation import PROBLEMS
from ganprior.simulation.sensing import Sensing
from lightning_modules.evaluation.run import UNTRAINED

HOME = {"phase-pgd": "phase-retrieval", "harmonic": "inpaint", "zero-filled": "mri"}


def measure(options, truth, problem, solver):
    """In a process of its own, whose peak memory is this job's alone."""
    prior, truth = fresh_prior(options), torch.tensor(truth, device=options.device)
    if "separate" in problem:
        prior, truth = (prior, prior), torch.stack([truth, truth.flip(3).roll(1, 0)], 1)
    size = {"m": options.m} if issubclass(PROBLEMS[problem], Sensing) else {}
    y, operator = ganprior.simulate(problem, truth, **size)
    result = timed(lambda: ganprior.solve(y, operator, prior, solver).x, truth)
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[1, 10, 100, 1000])
    parser.add_argument("--m", type=int, default=150)
    parser.add_argument("--patience", type=float, default=60)
    parser.add_argument("--problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--solvers", nargs="*", default=UNTRAINED[1:])
    options = parser.parse_args()
    images = test_images(options, max(options.counts)).cpu().numpy()
    pairs = [(problem, "auto") for problem in options.problems]
    pairs += [(HOME.get(solver, "sensing"), solver) for solver in options.solvers]
    context = get_context("forkserver")
    context.set_forkserver_preload(["measuring"])

    print_header("Problem", "Solver", *(f"{n}, s" for n in options.counts), "dB", "GB")
    for problem, solver in pairs:
        cells, rate = [], 0
        try:
            for count in options.counts:
                if rate * count > options.patience:
                    cells.append("–")
                    continue
                with ProcessPoolExecutor(1, context) as pool:
                    job = pool.submit(measure, options, images[:count], problem, solver)
                    result, gigabytes = job.result()
                cells.append(result.seconds)
                rate = result.seconds / count if count > 1 else 0
        except ganprior.InputError:  # Such as colourising a grey image.
            continue
        print_row(
            f"`{problem}`", f"`{solver}`", *cells, f"{result.decibels:.1f}", f"{gigabytes:.1f}"
        )


if __name__ == "__main__":
    main()
