"""What the generator and the denoiser each add to `auto`, and how well its intervals hold."""

import argparse
from copy import deepcopy
from pathlib import Path

import torch
from ganprior.posing import pose, search_mode
from ganprior.posterior.estimate import estimate
from ganprior.posterior.inference import Inference
from tables import print_header, print_row

import ganprior
from ganprior.posterior.model import ImageModel
from ganprior.simulation import find_simulation
from lightning_modules.data import DATASETS
from lightning_modules.evaluation.metrics import DEVIATIONS_IN_90, psnr

ABLATED = "sensing", "inpaint", "super-resolve", "deblur", "phase-retrieval", "modulo"
UNCERTAIN = 0.02


def denoiser_alone(y, operator, prior):
    """`auto`'s second stage, twice: from the mean image, and then from its own answer."""
    with search_mode(prior.device):
        problem = pose(y, operator, prior, 0.0, 0)
        model = ImageModel([prior], prior.gaussian.mean.flatten().repeat(len(y), 1))
        linear = problem.is_linear()
        for doubt in 3.0, 1.0:
            model = ImageModel([prior], estimate(Inference(problem, model, linear), doubt).x)
        return operator.keep_known(model.images(model.start), y)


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
    bare = deepcopy(prior)
    bare.denoiser = None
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
            ganprior.solve(y, operator, bare).x,
            denoiser_alone(y, operator, prior),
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
