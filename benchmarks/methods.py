"""The methods since the lectures beside `auto` and `map`, each with its defaults."""

import time

from measuring import held_out, options_parser
from tables import print_header, print_row

from ganprior import load_prior, simulate, solve
from lightning_modules.evaluation.metrics import psnr

SOLVERS = "auto", "map", "iagan", "ilo", "dpir", "diffpir", "dps"


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--solvers", nargs="+", default=SOLVERS)
    options = parser.parse_args()
    truth, prior = held_out(options, options.images), load_prior(options.prior).to(options.device)
    problems = simulate("sensing", truth, m=options.m), simulate("super-resolve", truth)
    print_header("Solver", "`sensing`", "`super-resolve`", "Seconds an image")
    for solver in options.solvers:
        started = time.process_time()
        scores = [psnr(solve(*each, prior, solver).x.cpu(), truth).mean() for each in problems]
        seconds = (time.process_time() - started) / (len(problems) * len(truth))
        print_row(f"`{solver}`", *(f"{score:.1f}" for score in scores), seconds)


if __name__ == "__main__":
    main()
