"""What the compact covariance in a prior costs `gaussian`, beside the full one. Needs 4 GB."""

import argparse
from pathlib import Path

import torch
from tables import print_header, print_row

import ganprior
from lightning_modules.data import DATASETS
from lightning_modules.data.batches import in_order
from lightning_modules.evaluation.metrics import psnr


def full_moments(images):
    def batches():
        return (x.flatten(1) for x in in_order(images, torch.device("cpu"), len(images)))

    mean = sum(x.sum(0) for x in batches()) / len(images)
    covariance = torch.zeros(len(mean), len(mean))
    for x in batches():
        covariance.addmm_((x - mean).T, x - mean, alpha=1 / len(images))
    return mean, covariance


def posterior_mean(y, matrix, mean, covariance, noise_variance):
    cross = matrix @ covariance
    measured = (cross @ matrix.T).double() + noise_variance * torch.eye(len(matrix))
    weights = torch.linalg.solve(measured, (y - matrix @ mean).double().T).T.float()
    return (mean + weights @ cross).clamp(0, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prior", default="celeba-dcgan")
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--m", type=int, nargs="+", default=[100, 500, 1000, 2500, 5000])
    options = parser.parse_args()
    prior = ganprior.load_prior(options.prior)
    data = DATASETS[prior.info["dataset"]](options.data_dir, prior.image_shape)
    test = data.held_out("test", options.images)
    truth, ids = test.images, test.ids
    moments = full_moments(data.training_images())

    print_header("m", "Compact, dB", "Full, dB")
    for m in options.m:
        y, operator = ganprior.simulate("sensing", truth, ids=ids, m=m)
        variance = 0.1**2 / m
        compact = ganprior.solve(y, operator, prior, "gaussian", lam=variance).x
        full = posterior_mean(y, operator.matrix, *moments, variance).view_as(truth)
        print_row(m, *(f"{psnr(x, truth).mean():.2f}" for x in (compact, full)))


if __name__ == "__main__":
    main()
