"""What the benchmarks share: their options, test images and a clock."""

import argparse
import resource
import time
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import torch

from ganprior import InputError, load_prior
from lightning_modules.data import DATASETS
from lightning_modules.evaluation.metrics import all_metrics

# Each measurement is a fork of this process, which is safe only while it has no worker threads.
THREADS = torch.get_num_threads()
torch.set_num_threads(1)
# Shorter runs than this are made five times, for their median.
NOISY_SECONDS = 1


class Timed(NamedTuple):
    seconds: float
    decibels: float
    megabytes: int

    def cells(self):
        return f"{self.decibels:.2f}", self.seconds, self.megabytes


def options_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--prior", default="mnist-fc")
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--m", type=int, default=150)
    parser.add_argument("--device", default="cpu")
    return parser


def held_out(options, count, split="test"):
    prior = load_prior(options.prior)
    data = DATASETS[prior.info["dataset"]](options.data_dir, prior.image_shape)
    return data.held_out(split, count).images


def timed(method, inputs, truth, device, repeat=True):
    """`method(*inputs())` → images, as the first such call of a process: nothing is cached."""
    runs = [_in_a_fork(method, inputs, truth, device)]
    if repeat and runs[0].seconds < NOISY_SECONDS:
        runs += [_in_a_fork(method, inputs, truth, device) for _ in range(4)]
    return sorted(runs)[len(runs) // 2]


def _in_a_fork(method, inputs, truth, device):
    def measure():
        torch.set_num_threads(THREADS)
        torch.manual_seed(0)
        try:
            moved = [each.to(device) for each in inputs()]
            before, started = _peak_megabytes(), time.perf_counter()
            estimate = method(*moved).detach().cpu()
        except InputError as error:
            sender.send(error)
            return
        seconds, megabytes = time.perf_counter() - started, _peak_megabytes() - before
        decibels = all_metrics(estimate.clamp(0, 1), truth)[0]
        sender.send(Timed(seconds, sum(decibels) / len(truth), megabytes))

    context = get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=measure)
    process.start()
    sender.close()
    outcome = receiver.recv()
    process.join()
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
