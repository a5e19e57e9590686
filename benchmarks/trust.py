"""`auto` against the best of its rivals, on random problems.

The rivals are `map` with Gaussian and with Laplace noise, and `gaussian` and `tv` at the λ that is
best for the true images. They get each problem unscaled. PSNR is capped at 50 dB.
"""

import argparse
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import torch
from random_problems import random_problem
from tables import print_header, print_row

from ganprior import InputError, Status, load_prior, solve
from lightning_modules.data import DATASETS
from lightning_modules.evaluation.metrics import coverage, psnr

# Taken in turn by the seeds: a prior, the shape of its images, and how many a problem has.
SETTINGS = (
    ("mnist-fc", (1, 28, 28), 4),
    ("photo", (1, 48, 48), 2),
    ("mnist-fc", (1, 28, 28), 4),
    ("celeba-dcgan", (3, 64, 64), 1),
    ("photo", (3, 32, 32), 2),
)
HELD_OUT, CAP = 32, 50
# In dB: what a further step of λ must earn.
WORTH = 0.02
# A value is uncertain above this deviation.
UNCERTAIN = 0.02


class Outcome(NamedTuple):
    """For each image: PSNR in dB, and whether `auto` says that it converged."""

    ours: torch.Tensor
    best: torch.Tensor
    converged: torch.Tensor
    noise_ratio: float | None
    held: torch.Tensor | None

    @property
    def lead(self):
        return float(self.ours.mean() - self.best.mean())


@cache
def _images(name, shape, data_dir, split):
    prior = load_prior(name)
    if prior.image_shape:
        data = DATASETS[prior.info["dataset"]](data_dir, shape)
        return prior, data.held_out(split, HELD_OUT).images
    images = DATASETS["photos"](data_dir, (3, *shape[1:])).held_out(split, HELD_OUT).images
    return prior, images if shape[0] == 3 else images.mean(1, keepdim=True)


def setting(seed, data_dir, split):
    """A prior and a few true images."""
    name, shape, count = SETTINGS[seed % len(SETTINGS)]
    prior, images = _images(name, shape, data_dir, split)
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(seed))
    return prior, images[order[:count]]


def decibels(estimate, x):
    return psnr(estimate, x).clamp(max=CAP)


def at_best_lambda(score, first, stride=3):
    """`score(λ)`, for each image, at the λ with the best mean. λ moves while that pays."""
    scores, power = cache(lambda power: score(first * stride**power)), 0
    for step in 1, -1:
        while scores(power + step).mean() > scores(power).mean() + WORTH:
            power += step
    return max((scores(power + step) for step in (-1, 0, 1)), key=torch.mean)


def rivals(problem, prior, x):
    """The PSNR of each image, for each rival that serves this problem."""

    def run(solver, **options):
        found = solve(problem.y, problem.operator, prior, solver, shape=x.shape[1:], **options)
        return decibels(found.x, x)

    def swept(solver, first):
        return at_best_lambda(lambda lam: run(solver, lam=lam), first)

    ripple = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    gain = float(problem.operator(ripple).abs().square().mean())
    variance = problem.deviation**2 + 1e-5 * gain
    found = {}
    with suppress(InputError):
        found |= {"map": run("map"), "map, Laplace": run("map", noise="laplace")}
    with suppress(InputError):
        found["gaussian"] = swept("gaussian", variance)
        found["tv"] = swept("tv", (variance * gain) ** 0.5)
    return found


def outcome(problem, prior, x, best, samples=0):
    solution = solve(*problem.scaled(), prior, shape=x.shape[1:], samples=samples)
    converged = torch.tensor([status == Status.CONVERGED for status in solution.status])
    ours, ratio, held = decibels(solution.x, x), None, None
    # The data determine the noise if it is white, and larger than the error in T(x).
    error = (problem.operator(solution.x) - problem.operator(x)).abs().square().mean().sqrt()
    if problem.kinds[2] == "gaussian" and error < 0.7 * problem.deviation:
        ratio = float(solution.noise.median()) / problem.scale / problem.deviation
    if samples:
        uncertain = solution.deviation > UNCERTAIN
        values = (each[uncertain][:, None] for each in (solution.x, solution.deviation, x))
        held = coverage(*values) if uncertain.any() else None
    return Outcome(ours, best, converged, ratio, held)


def print_summary(outcomes):
    leads = [each.lead for each in outcomes]
    gaps = torch.cat([each.ours - each.best for each in outcomes])
    converged = torch.cat([each.converged for each in outcomes])
    ratios = [each.noise_ratio for each in outcomes if each.noise_ratio is not None]
    held = [float(each.held.mean()) for each in outcomes if each.held is not None]

    def print_share(name, flags):
        flags = [bool(flag) for flag in flags]
        print_row(name, f"{sum(flags)} of {len(flags)}")

    print_header("Measure", "Result")
    print_share("Problems at most 0.5 dB below the best rival", (lead >= -0.5 for lead in leads))
    print_row("Worst and median lead, dB", f"{min(leads):+.2f}, {median(leads):+.2f}")
    print_share("Images 3 dB below that say `converged`", converged & (gaps < -3))
    print_share("Images within 1 dB that say it", converged[gaps > -1])
    print_share("Noise estimates within 1.5 times", (1 / 1.5 < r < 1.5 for r in ratios))
    if held:
        print_row("Uncertain values in the 90% interval", f"{fmean(held):.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--seeds", type=int, nargs=2, default=[1000, 1250], help="From, and to.")
    parser.add_argument("--sample_every", type=int, default=6, help="These have an uncertainty.")
    options = parser.parse_args()
    outcomes = []
    print_header("Seed", "Prior", "Operator", "Sensor", "Noise", "Rival", "dB", "auto's lead")
    for seed in range(*options.seeds):
        prior, x = setting(seed, options.data_dir, options.split)
        problem = random_problem(x, seed)
        # `photo` has no rival under a nonlinear operator.
        if scores := rivals(problem, prior, x):
            name, best = max(scores.items(), key=lambda item: item[1].mean())
            outcomes.append(outcome(problem, prior, x, best, int(seed % options.sample_every == 0)))
            about = seed, SETTINGS[seed % len(SETTINGS)][0], *problem.kinds
            print_row(*about, name, float(best.mean()), f"{outcomes[-1].lead:+.2f}")
    print_summary(outcomes)


if __name__ == "__main__":
    main()
