"""What the benchmarks share: their options, test images, a clock and Markdown tables."""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import ganprior
from lightning_modules.data import DATASETS
from lightning_modules.evaluation.metrics import all_metrics


class Timed(NamedTuple):
    decibels: float
    seconds: float


def options_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--prior", default="mnist-fc")
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--device", default="cpu")
    return parser


def fresh_prior(options):
    """A prior of its own, so that a search pays for its bank of starts every time."""
    return ganprior.load_prior(options.prior).to(options.device)


def test_images(options, count):
    prior = ganprior.load_prior(options.prior)
    data = DATASETS[prior.info["dataset"]](options.data_dir, prior.image_shape)
    return data.held_out("test", count).images.to(options.device)


def timed(method, truth):
    started = time.perf_counter()
    estimate = method().detach().cpu()
    seconds = time.perf_counter() - started
    return Timed(sum(all_metrics(estimate.clamp(0, 1), truth.cpu())[0]) / len(truth), seconds)


def print_header(*columns):
    print(f"\n| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")


def print_row(*cells):
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
