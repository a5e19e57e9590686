"""Time, error and peak memory of `solve`, for every problem and solver, as the batch grows.

Each problem is solved by `auto`, and each solver gets a problem that it can serve. A count is left
out, as "–", once the last one predicts more than `--patience` seconds for it. `dictionary` learns
briefly and `end-to-end` not at all, so only their times and memory count.
"""

from functools import partial

import torch
from measuring import held_out, options_parser, timed
from tables import print_header, print_row

from ganprior import SOLVERS, InputError, learn_dictionary, load_prior, simulate, solve
from ganprior.priors import Product
from ganprior.simulation import PROBLEMS, find_simulation
from lightning_modules.evaluation.learned import SLOW
from lightning_modules.training.end_to_end import new_network

HOME = {"phase-pgd": "phase-retrieval", "harmonic": "inpaint", "zero-filled": "mri", "fbp": "ct"}
HOME["hio"] = "fourier-phase-retrieval"


def learned(solver, options):
    if solver == "dictionary":
        return {"atoms": learn_dictionary(held_out(options, 100, "validation"), steps=20)}
    if solver == "end-to-end":
        return {"network": new_network(load_prior(options.prior)).requires_grad_(False)}
    return {}


def runs(problem, solver, images, options):
    extra = learned(solver, options)
    if mixed := "separate" in problem:
        images = torch.stack([images, images.flip(3).roll(1, 0)], 1)
    size = {"m": options.m} if hasattr(find_simulation(problem), "m") else {}

    def inputs(truth):
        prior = load_prior(options.prior)
        return *simulate(problem, truth, **size), Product(prior, prior) if mixed else prior

    def method(*inputs):
        moved = {name: value.to(options.device) for name, value in extra.items()}
        return solve(*inputs, solver, **moved).x

    rate = 0
    for count in options.counts:
        if rate * count > options.patience:
            return
        truth = images[:count]
        run = timed(method, partial(inputs, truth), truth, options.device, repeat=False)
        rate = run.seconds / count if count > 1 else 0
        yield run


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[1, 10, 100, 1000])
    parser.add_argument("--patience", type=float, default=20)
    parser.add_argument("--problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--solvers", nargs="*", default=[s for s in SOLVERS[1:] if s not in SLOW])
    options = parser.parse_args()
    images = held_out(options, max(options.counts))
    pairs = [(problem, "auto") for problem in options.problems]
    pairs += [(HOME.get(solver, "sensing"), solver) for solver in options.solvers]
    print_header("Problem", "Solver", *(f"{n:,}" for n in options.counts), "dB", "MB")
    for problem, solver in pairs:
        try:
            done = list(runs(problem, solver, images, options))
        except InputError:  # Such as colourising a grey image.
            continue
        seconds = [run.seconds for run in done] + ["–"] * (len(options.counts) - len(done))
        memory = " → ".join(str(run.megabytes) for run in done[-2:])
        print_row(f"`{problem}`", f"`{solver}`", *seconds, f"{done[-1].decibels:.1f}", memory)


if __name__ == "__main__":
    main()
