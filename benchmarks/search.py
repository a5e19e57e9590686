"""`csgm` against the authors' schedule in a plain PyTorch loop, on test images, in one run."""

import argparse
import time
from pathlib import Path

import torch

import ganprior
from ganprior.solvers.scales import scale_of
from lightning_modules.data import DATASETS
from lightning_modules.evaluation.metrics import psnr


def plain_loop(y, matrix, prior):
    """Bora et al.'s search, with every image and every restart in one batch."""
    scale = scale_of(prior)
    restarts, schedule = scale.csgm.count, scale.csgm.schedule
    targets = y.repeat_interleave(restarts, 0)
    z = torch.randn(len(targets), prior.latent_dim, device=y.device, requires_grad=True)
    optimiser = torch.optim.Adam([z], schedule.optimiser.rate)

    def losses():
        residual = prior(z).flatten(1) @ matrix.T - targets
        return residual.square().sum(1) + scale.csgm_lam * z.square().sum(1)

    for _ in range(schedule.steps):
        optimiser.zero_grad()
        losses().sum().backward()
        optimiser.step()
    with torch.no_grad():
        winners = losses().view(-1, restarts).argmin(1)
        return prior(z.view(len(y), restarts, -1)[range(len(y)), winners])


def fast_search(y, matrix, prior):
    return ganprior.solve(y, ganprior.operators.Matrix(matrix), prior, "csgm").x


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prior", default="mnist-fc")
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--m", type=int, nargs="+", default=[25, 50, 100, 200, 400])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.manual_seed(0)
    prior = ganprior.load_prior(options.prior)
    data = DATASETS[prior.info["dataset"]](options.data_dir, prior.image_shape)
    test = data.held_out("test", options.images)
    truth, ids = test.images, test.ids

    print("| m | Plain loop, dB | `csgm`, dB | Plain loop, s | `csgm`, s | Times faster |")
    print("| --- " * 6 + "|")
    for m in options.m:
        y, operator = ganprior.simulate("sensing", truth.to(options.device), ids=ids, m=m)
        scores, seconds = [], []
        for method in plain_loop, fast_search:
            # A prior of its own, so that the search pays for its bank of starts every time.
            fresh = ganprior.load_prior(options.prior).to(options.device)
            started = time.perf_counter()
            estimate = method(y, operator.matrix, fresh).cpu()
            seconds.append(time.perf_counter() - started)
            scores.append(psnr(estimate, truth).mean())
        cells = [f"{value:.2f}" for value in (*scores, *seconds)]
        print(f"| {m} | {' | '.join(cells)} | {seconds[0] / seconds[1]:.0f} |", flush=True)


if __name__ == "__main__":
    main()
