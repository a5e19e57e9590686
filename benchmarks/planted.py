"""How often `map` recovers x = G(z) from clean measurements, for every problem."""

import argparse

import torch
from matplotlib.figure import Figure
from tables import print_header, print_row
from torch.nn.functional import avg_pool2d

import ganprior
from ganprior.operators import Function, Parametric, Quantiser
from ganprior.priors import Product
from ganprior.problem import Problem
from ganprior.simulation import PROBLEMS, find_simulation
from lightning_modules.evaluation.metrics import all_metrics, in_best_order

COLOUR = "colorize", "blind-colorize", "binarize", "blind-binarize"
# A latent whose relative residual is below this fits as well as the true one.
AS_WELL = 1e-3
PERIODS = 1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0


def squared_differences(x):
    """Between neighbours along a row. `--problems planted:squared_differences` names it."""
    return x.diff().square()


def absolute_differences(x):
    """From each pixel's 3 × 3 mean."""
    return (x - avg_pool2d(x, 3, 1, 1)).abs()


def alpha_errors(solution, true, x):
    """Relative, with a mixture's weights in the order that its images were matched in."""
    truth = true.per_image if isinstance(true, Function) else true.threshold
    alpha, truth = (a.reshape(len(x), -1).clone() for a in (solution.alpha, truth))
    swapped = (in_best_order(solution.x, x) != solution.x).flatten(1).any(1)
    alpha[swapped, :2] = alpha[swapped, :2].flip(1)
    return (alpha - truth).norm(dim=1) / truth.norm(dim=1)


def trial(name, count, seed, search, **options):
    prior = ganprior.load_prior("celeba-dcgan" if name in COLOUR else "mnist-fc")
    options |= {"m": 10 * prior.latent_dim} if hasattr(find_simulation(name), "m") else {}
    simulation = find_simulation(name, noise=0, **options)
    prior = Product(prior, prior) if simulation.is_mixture else prior
    x = prior(torch.randn(count, prior.latent_dim, generator=torch.Generator().manual_seed(seed)))
    ids = [str(number) for number in range(count)]
    y, told = simulation(x, ids, seed)
    true, solution = (
        simulation.operator(x, ids, seed),
        ganprior.solve(y, told, prior, "map", search=search),
    )

    psnr = torch.tensor(all_metrics(true.aligned(solution.x, x), x)[0])
    cells = [f"{psnr.median():.1f}", f"{(psnr > 30).float().mean():.0%}", "", "", ""]
    fit = Problem.of(y, true, prior).relative_residual(solution.x)
    if (ambiguous := (psnr <= 30) & (fit < AS_WELL)).any():
        cells[4] = f"{(psnr > 30)[~ambiguous].float().mean():.0%}"
    if isinstance(told, Parametric):
        cells[2] = f"{(alpha_errors(solution, true, x) < 0.05).float().mean():.0%}"
    if isinstance(true, Quantiser):
        known = told.given(solution.alpha) if isinstance(told, Parametric) else told
        cells[3] = f"{(known(prior(solution.z)) == y).float().mean():.1%}"
    return cells


def chart_periods(options):
    shares = [
        int(trial("modulo", options.digits, options.seed, options.search, period=period)[1][:-1])
        for period in PERIODS
    ]
    print(dict(zip(PERIODS, shares, strict=True)))
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="R, in deviations of Ax", ylabel="digits above 30 dB (%)")
    axes.plot(PERIODS, shares, "o-")
    axes.grid(alpha=0.25)
    figure.savefig(options.chart, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS))
    parser.add_argument("--digits", type=int, default=100)
    parser.add_argument("--faces", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--search", default="fast")
    parser.add_argument("--chart", help="A PNG file: chart modulo against its period instead.")
    options = parser.parse_args()
    if options.chart:
        chart_periods(options)
        return
    print_header(
        "Problem",
        "Median dB",
        "Above 30 dB",
        "α within 5%",
        "G(z) quantises back",
        "Where no other fits",
    )
    for name in options.problems:
        count = options.faces if name in COLOUR else options.digits
        print_row(f"`{name}`", *trial(name, count, options.seed, options.search))


if __name__ == "__main__":
    main()
