"""The default search against `search="paper"`, for the same objective, in one run."""

from measuring import fresh_prior, options_parser, print_header, print_row, test_images, timed

import ganprior


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--m", type=int, default=150)
    options = parser.parse_args()
    truth = test_images(options, options.images)
    y, operator = ganprior.simulate("sensing", truth, m=options.m)

    def measure(solver, search):
        prior = fresh_prior(options)
        return timed(lambda: ganprior.solve(y, operator, prior, solver, search=search).x, truth)

    print_header("Solver", "`fast`, dB", "`paper`, dB", "`fast`, s", "`paper`, s", "Times faster")
    for solver in "pgd", "yeh", "asim", "siavelis":
        fast, paper = measure(solver, "fast"), measure(solver, "paper")
        scores = f"{fast.decibels:.2f}", f"{paper.decibels:.2f}"
        print_row(f"`{solver}`", *scores, fast.seconds, paper.seconds, paper.seconds / fast.seconds)


if __name__ == "__main__":
    main()
