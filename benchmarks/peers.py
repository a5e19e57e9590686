"""Solvers against their peers, on the same test images and measurements, in one run.

A peer gets more and more effort until it comes within 0.1 dB of our solver. Only its last try is
timed, so it pays nothing for not knowing when to stop, or which of its settings is best.
"""

from functools import partial

import rivals
from measuring import held_out, options_parser, timed
from tables import print_header, print_row

from ganprior import load_prior, simulate, solve

STEPS = 25, 50, 100, 200, 400, 800


def ladder(peer, efforts=STEPS, name="steps", **settings):
    return [partial(peer, **{name: effort}, **settings) for effort in efforts]


def paper(solver):
    return {"`paper`": [[lambda *inputs: solve(*inputs, solver, search="paper").x]]}


# Solver → peer → its ladders of effort, one for each setting.
PEERS = {
    "csgm": {
        "Plain loop": [[rivals.plain_loop]],
        "deepinv": [ladder(rivals.deepinv_csgm, (1, 3, 10), "restarts")],
    },
    **{solver: paper(solver) for solver in ("pgd", "yeh", "asim", "siavelis")},
    "lasso-dct": {
        "scikit-learn": [ladder(rivals.scikit_lasso, STEPS[:5])],
        "deepinv, one λ": [ladder(rivals.deepinv_lasso, (*STEPS, 1600), hottest=1)],
        "deepinv, falling λ": [ladder(rivals.deepinv_lasso, hottest=h) for h in (100, 1000)],
    },
    "tv": {"deepinv, falling λ": [ladder(rivals.deepinv_tv, STEPS[2:5], hottest=100, inner=100)]},
    "group-sparse": {"deepinv's wavelets": [ladder(rivals.deepinv_wavelet, hottest=300)]},
    "dip": {
        "deepinv": [
            ladder(rivals.deepinv_dip, STEPS[2:5], layers=layers, channels=channels)
            for layers, channels in ((4, 16), (5, 32))
        ]
    },
}


def best_of(ladders, ours, measure):
    """The quickest try that matches `ours`, or else the most accurate."""
    tries, matches = [], []
    for rungs in ladders:
        for peer in rungs:
            tries.append(measure(peer))
            if tries[-1].decibels >= ours.decibels - 0.1:
                matches.append(tries[-1])
            if matches and tries[-1].seconds >= min(matches).seconds:
                break
    return min(matches) if matches else max(tries, key=lambda each: each.decibels)


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--solvers", nargs="+", default=list(PEERS))
    parser.add_argument("--peers", nargs="+", help="By default, all.")
    options = parser.parse_args()
    truth = held_out(options, options.images)

    def inputs():
        return *simulate("sensing", truth, m=options.m), load_prior(options.prior)

    measure = partial(timed, inputs=inputs, truth=truth, device=options.device)
    print_header("Solver", "Images", "dB", "s", "MB", "Peer", "dB", "s", "MB", "Times faster")
    for solver in options.solvers:
        ours = measure(lambda *inputs, solver=solver: solve(*inputs, solver).x)
        for name, ladders in PEERS[solver].items():
            if name in (options.peers or [name]):
                theirs = best_of(ladders, ours, measure)
                ratio = theirs.seconds / ours.seconds
                print_row(f"`{solver}`", len(truth), *ours.cells(), name, *theirs.cells(), ratio)


if __name__ == "__main__":
    main()
