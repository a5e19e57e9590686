"""The share of a whole solve that each undocumented piece of `runtime/kernels.py` saves.

A cell is 1 − t/t′, where t′ is the CPU time with PyTorch's own products in place of that one piece.
Each time is the least of a few turns on one thread, under `sensing`, with a newly loaded prior.
The last column is what a second solve saves by the caches that `Tensor._version` keeps valid.
"""

import argparse
import math
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import torch
from tables import print_header, print_row

from ganprior import load_prior, simulate, solve
from ganprior.runtime import kernels
from lightning_modules.data import DATASETS

# The measurements, and each solver's number of images.
SOLVES = {
    "mnist-fc": (150, {"csgm": 100, "auto": 10}),
    "celeba-dcgan": (700, {"csgm": 2, "auto": 1, "tv": 4, "gaussian": 4}),
}

# Each piece, and a context in which it is not used.
WITHOUT = {
    "Large products": patch.object(kernels, "LARGE_MATRIX", math.inf),
    "Laid-out matrices": patch.object(kernels, "LAID_OUT", ()),
    "Both": patch.object(kernels, "_has_kernels", lambda _: False),
}
WITHOUT_BFLOAT16 = patch.object(torch.cpu, "get_capabilities", dict)


def seconds(*arguments):
    started = time.process_time()
    solve(*arguments)
    return time.process_time() - started


def times(y, operator, name, solver):
    """One turn's times: without each piece, then with all of them, and then with warm caches."""
    for context in WITHOUT.values():
        with context:
            yield seconds(y, operator, load_prior(name), solver)
    prior = load_prior(name)
    for _ in range(2):
        yield seconds(y, operator, prior, solver)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, help="With it, faces too.")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    kernels.AVX512 = True  # So that every piece is tried on any processor.
    precisions = {"yes": nullcontext()} if kernels.has_bfloat16("cpu") else {}
    precisions["no"] = WITHOUT_BFLOAT16
    print_header("Prior", "Solver", "Images", "bfloat16", "s", *WITHOUT, "Caches")
    for name in SOLVES if options.data_dir else ["mnist-fc"]:
        prior, (m, counts) = load_prior(name), SOLVES[name]
        data = DATASETS[prior.info["dataset"]](options.data_dir, prior.image_shape)
        for solver, count in counts.items():
            y, operator = simulate("sensing", data.held_out("validation", count).images, m=m)
            for answer, precision in precisions.items():
                with precision:
                    turns = [list(times(y, operator, name, solver)) for _ in range(options.turns)]
                *without, ours, again = map(min, zip(*turns, strict=True))
                shares = [ours / each for each in without] + [again / ours]
                cells = (f"{1 - share:z.0%}" for share in shares)
                print_row(f"`{name}`", f"`{solver}`", count, answer, ours, *cells)


if __name__ == "__main__":
    main()
