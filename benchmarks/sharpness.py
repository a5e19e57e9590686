"""What `sharpness=1` gains to the eye, and what it costs."""

import argparse
import time
from pathlib import Path

import torch
from tables import print_header, print_row

import ganprior
from ganprior.simulation import find_simulation
from lightning_modules.data import DATASETS
from lightning_modules.evaluation.metrics import METRICS
from lightning_modules.reporting.pictures import grid

FACES = ("sensing", {"m": 500}), ("sensing", {"m": 1000}), ("super-resolve", {}), ("inpaint", {})
PHOTOGRAPHS = ("super-resolve", {}), ("denoise", {"noise": 50 / 255}), ("dejpeg", {})
SHOWN = 6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prior", default="celeba-dcgan")
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--side", type=int, default=160, help="Of a photograph's central crop.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--picture", type=Path, help="The truth, then each mean and sharp image.")
    options = parser.parse_args()
    prior = ganprior.load_prior(options.prior).to(options.device)
    shape = prior.image_shape or (3, options.side, options.side)
    data = DATASETS[prior.info["dataset"]](options.data_dir, shape)
    x = data.held_out(options.split, options.images).images.to(options.device)

    metrics = [METRICS[name] for name in ("psnr", "lpips", "dino")]
    print_header("Problem", *(each.title for each in metrics), "Residual / noise", "Time")
    rows = [x[:SHOWN]]
    for name, settings in FACES if prior.image_shape else PHOTOGRAPHS:
        y, operator = ganprior.simulate(name, x, **settings)
        (mean, before), (sharp, after) = (timed(y, operator, prior, each) for each in (0, 1))
        cells = [
            " → ".join(f"{metric.function(each, x).mean():.3g}" for each in (mean, sharp))
            for metric in metrics
        ]
        # The truth's own residual is the noise, whatever its kind.
        residual, noise = ((y - operator.smooth(each)).norm() for each in (sharp, x))
        title = f"`{name}` {find_simulation(name, **settings).describe([])}"
        print_row(title, *cells, f"{residual / noise:.2f}", f"× {after / before:.2f}")
        rows += [mean[:SHOWN], sharp[:SHOWN]]
    if options.picture:
        grid(list(torch.stack(rows, 1).cpu())).save(options.picture)


def timed(y, operator, prior, sharpness):
    started = time.perf_counter()
    x = ganprior.solve(y, operator, prior, sharpness=sharpness).x
    x.sum().item()  # It waits for a GPU.
    return x, time.perf_counter() - started


if __name__ == "__main__":
    main()
