"""`auto` against the best of its rivals, on random problems.

The rivals are `map` with Gaussian and with Laplace noise, and `gaussian` and `tv` at the λ that is
best for the true images. They get each problem unscaled. PSNR is capped at 50 dB.

With `--records`, a run can be resumed, and runs over other seeds can be summarised together:

    trust.py --data_dir DIR --seeds 0 50 --records a.jsonl
    trust.py --records a.jsonl b.jsonl
"""

import argparse
import json
import time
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
    """Of one problem. The lists have an entry for each image.

    Attributes:
        kinds: The prior, the operator, the sensor and the noise.
        ours, best: PSNR in dB, of `auto` and of its best rival.
        noise_ratio: The estimated noise over the true one, if the data determine it.
        held: The share of the uncertain values that lie in the 90% interval, if there are any.
    """

    seed: int
    kinds: list[str]
    rival: str
    ours: list[float]
    best: list[float]
    statuses: list[str]
    noise_ratio: float | None
    held: float | None
    seconds: float

    @property
    def lead(self):
        return fmean(self.ours) - fmean(self.best)


@cache
def _images(name, shape, data_dir, split, device):
    prior = load_prior(name).to(device)
    if prior.image_shape:
        data = DATASETS[prior.info["dataset"]](data_dir, shape)
        return prior, data.held_out(split, HELD_OUT).images
    images = DATASETS["photos"](data_dir, (3, *shape[1:])).held_out(split, HELD_OUT).images
    return prior, images if shape[0] == 3 else images.mean(1, keepdim=True)


def setting(seed, data_dir, split, device="cpu"):
    """A prior and a few true images."""
    name, shape, count = SETTINGS[seed % len(SETTINGS)]
    prior, images = _images(name, shape, data_dir, split, device)
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(seed))
    return prior, images[order[:count]].to(device)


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

    ripple = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(x.device)
    gain = float(problem.operator(ripple).abs().square().mean())
    variance = problem.deviation**2 + 1e-5 * gain
    found = {}
    with suppress(InputError):
        found |= {"map": run("map"), "map, Laplace": run("map", noise="laplace")}
    with suppress(InputError):
        found["gaussian"] = swept("gaussian", variance)
        found["tv"] = swept("tv", (variance * gain) ** 0.5)
    return found


def outcome(seed, problem, prior, x, scores, samples=0):
    """`auto` on this problem, beside the best of the rivals' scores."""
    began = time.perf_counter()
    solution = solve(*problem.scaled(), prior, shape=x.shape[1:], samples=samples)
    seconds, ratio, held = time.perf_counter() - began, None, None
    # The data determine the noise if it is white, and larger than the error in T(x).
    error = (problem.operator(solution.x) - problem.operator(x)).abs().square().mean().sqrt()
    if problem.kinds[2] == "gaussian" and error < 0.7 * problem.deviation:
        ratio = float(solution.noise.median()) / problem.scale / problem.deviation
    if samples and (uncertain := solution.deviation > UNCERTAIN).any():
        held = float(coverage(*(v[uncertain][None] for v in (solution.x, solution.deviation, x))))
    rival = max(scores, key=lambda name: scores[name].mean())
    kinds = [SETTINGS[seed % len(SETTINGS)][0], *problem.kinds]
    ours, best = decibels(solution.x, x).tolist(), scores[rival].tolist()
    return Outcome(seed, kinds, rival, ours, best, list(solution.status), ratio, held, seconds)


def print_summary(outcomes):
    leads = [each.lead for each in outcomes]
    images = [
        (ours - best, status == Status.CONVERGED)
        for each in outcomes
        for ours, best, status in zip(each.ours, each.best, each.statuses, strict=True)
    ]
    ratios = [each.noise_ratio for each in outcomes if each.noise_ratio is not None]
    held = [each.held for each in outcomes if each.held is not None]

    def print_share(name, flags):
        flags = list(flags)
        print_row(name, f"{sum(flags)} of {len(flags)}")

    print_header("Measure", "Result")
    print_share("Problems at most 0.5 dB below the best rival", (lead >= -0.5 for lead in leads))
    print_share("Problems 3 dB below it", (lead < -3 for lead in leads))
    print_row("Worst and median lead, dB", f"{min(leads):+.2f}, {median(leads):+.2f}")
    print_share("Images 3 dB below that say `converged`", (c and gap < -3 for gap, c in images))
    print_share("Images within 1 dB that say it", (c for gap, c in images if gap > -1))
    print_share("Noise estimates within 1.5 times", (1 / 1.5 < r < 1.5 for r in ratios))
    if held:
        print_row(f"Uncertain values in the interval, {len(held)} problems", f"{fmean(held):.1%}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data_dir", type=Path, help="Without it, the records are summarised.")
    parser.add_argument("--split", default="test")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, nargs=2, default=[3000, 3240], help="From, and to.")
    parser.add_argument("--sample_every", type=int, default=6, help="These have an uncertainty.")
    parser.add_argument(
        "--records", type=Path, nargs="+", default=[], help="The first gets each new problem."
    )
    options = parser.parse_args()
    lines = (line for f in options.records if f.exists() for line in f.read_text().splitlines())
    outcomes = {each["seed"]: Outcome(**each) for each in map(json.loads, lines)}
    seeds = [s for s in range(*options.seeds) if options.data_dir and s not in outcomes]
    if seeds:
        print_header("Seed", "Prior", "Operator", "Sensor", "Noise", "Rival", "dB", "auto's lead")
    for seed in seeds:
        prior, x = setting(seed, options.data_dir, options.split, options.device)
        problem = random_problem(x, seed)
        # `photo` has no rival under a nonlinear operator.
        if scores := rivals(problem, prior, x):
            samples = int(seed % options.sample_every == 0)
            outcomes[seed] = found = outcome(seed, problem, prior, x, scores, samples)
            print_row(seed, *found.kinds, found.rival, fmean(found.best), f"{found.lead:+.2f}")
            if options.records:
                with options.records[0].open("a") as file:
                    print(json.dumps(found._asdict()), file=file)
    if not outcomes:
        parser.error("no problem was solved or recorded; give --data_dir or --records")
    print_summary(outcomes.values())


if __name__ == "__main__":
    main()
