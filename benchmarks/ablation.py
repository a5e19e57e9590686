"""What the generator and the denoiser each add to `auto`, and how well its intervals hold."""

import argparse
from pathlib import Path

import torch
from tables import print_header, print_row

import ganprior
from ganprior.simulation import find_simulation
from lightning_modules.data import DATASETS
from lightning_modules.evaluation.metrics import DEVIATIONS_IN_90, psnr

ABLATED = "sensing", "inpaint", "super-resolve", "deblur", "phase-retrieval", "modulo"
UNCERTAIN = 0.02


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prior", default="mnist-fc")
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--images", type=int, default=50)
    parser.add_argument("--sampled", type=int, default=16, help="Images for the coverage.")
    parser.add_argument("--m", type=int, default=100)
    parser.add_argument("--problems", nargs="+", default=ABLATED)
    options = parser.parse_args()
    prior = ganprior.load_prior(options.prior)
    data = DATASETS[prior.info["dataset"]](options.data_dir, prior.image_shape)
    held_out, sampled = data.held_out(options.split, options.images), slice(options.sampled)
    x = held_out.images

    columns = "Generator", "+ Gaussian", "Denoiser", "Both", "Held", "Held, if uncertain"
    print_header("Problem", *columns)
    for name in options.problems:
        size = {"m": options.m} if hasattr(find_simulation(name), "m") else {}
        y, operator = ganprior.simulate(name, x, ids=held_out.ids, **size)
        estimates = (
            ganprior.solve(y, operator, prior, "map").x,
            ganprior.solve(y, operator, prior.with_parts(denoiser=None)).x,
            ganprior.solve(y, operator, prior.with_parts(generator=None)).x,
            ganprior.solve(y, operator, prior).x,
        )
        cells = [f"{psnr(each, x).mean():.1f}" for each in estimates]
        few = operator.take(torch.arange(len(x))[sampled])
        solution = ganprior.solve(y[sampled], few, prior, samples=1)
        held = (solution.x - x[sampled]).abs() <= DEVIATIONS_IN_90 * solution.deviation
        cells += [
            f"{each.float().mean():.0%}" for each in (held, held[solution.deviation > UNCERTAIN])
        ]
        print_row(f"`{name}`", *cells)


if __name__ == "__main__":
    main()
