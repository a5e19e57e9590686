"""Solvers against their peers, on the same test images and measurements, in one run.

A peer gets more and more effort until it comes within 0.1 dB of our solver. Only its last try is
timed, so it pays nothing for not knowing when to stop.
"""

import warnings
from functools import partial

import deepinv
import torch
from measuring import (
    fresh_prior,
    options_parser,
    print_header,
    print_row,
    test_images,
    timed,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

import ganprior
from ganprior.dct import dct, inverse_dct
from ganprior.solvers.scales import scale_of

LAMBDA = 0.01
STEPS = 25, 50, 100, 200, 400, 800, 1600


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


def physics_of(matrix, shape):
    return deepinv.physics.LinearPhysics(
        lambda x, **_: x.flatten(1) @ matrix.T, lambda y, **_: (y @ matrix).view(-1, *shape)
    )


def deepinv_csgm(y, matrix, prior, restarts):
    """On the authors' schedule and with its own early stop. It takes one image at a time."""
    backbone, schedule = (
        torch.nn.Sequential(torch.nn.Flatten(), prior),
        scale_of(prior).csgm.schedule,
    )
    backbone.nz = prior.latent_dim
    model = deepinv.models.CSGMGenerator(backbone, schedule.steps, inf_lr=schedule.optimiser.rate)
    physics = physics_of(matrix, prior.image_shape)

    def best(row):
        tries = [model.eval()(row, physics).detach() for _ in range(restarts)]
        return min(tries, key=lambda x: (physics.A(x) - row).norm())

    return torch.cat([best(row) for row in y.split(1)])


def deepinv_fista(y, matrix, shape, penalty, steps):
    """Its data term is ½‖r‖², so its λ is half of ours. ‖A‖ is known for a Gaussian matrix."""
    step = 1 / (1 + (matrix.shape[1] / len(matrix)) ** 0.5) ** 2
    model = deepinv.optim.FISTA(deepinv.optim.L2(), penalty, LAMBDA / 2, step, max_iter=steps)
    return model(y, physics_of(matrix, shape))


def deepinv_lasso(y, matrix, prior, steps):
    design = dct(matrix.view(-1, *prior.image_shape)).flatten(1)
    return inverse_dct(deepinv_fista(y, design, prior.image_shape, deepinv.optim.L1Prior(), steps))


def deepinv_tv(y, matrix, prior, steps):
    return deepinv_fista(y, matrix, prior.image_shape, deepinv.optim.TVPrior(n_it_max=20), steps)


def deepinv_wavelet(y, matrix, prior, steps):
    penalty = deepinv.optim.WaveletPrior(level=2, wv="haar", device=y.device)
    return deepinv_fista(y, matrix, prior.image_shape, penalty, steps)


def scikit_lasso(y, matrix, prior, steps):
    design = dct(matrix.view(-1, *prior.image_shape)).flatten(1).cpu()
    lasso = Lasso(LAMBDA / (2 * len(matrix)), fit_intercept=False, max_iter=steps)
    codes = torch.tensor(lasso.fit(design.numpy(), y.T.cpu().numpy()).coef_)
    return inverse_dct(codes.view(-1, *prior.image_shape))


def deepinv_dip(y, matrix, prior, steps):
    def fit(row):
        network = deepinv.models.ConvDecoder(prior.image_shape, (4, 4), layers=5, channels=32)
        model = deepinv.models.DeepImagePrior(network, (32, 4, 4), steps).to(y.device)
        return model(row, physics_of(matrix, prior.image_shape)).detach()

    return torch.cat([fit(row) for row in y.split(1)])


PEERS = {
    "csgm": {"Plain loop": (plain_loop, [None]), "deepinv": (deepinv_csgm, (1, 10))},
    "lasso-dct": {"scikit-learn": (scikit_lasso, STEPS), "deepinv": (deepinv_lasso, STEPS)},
    "tv": {"deepinv": (deepinv_tv, STEPS)},
    "group-sparse": {"deepinv, without groups": (deepinv_wavelet, STEPS)},
    "dip": {"deepinv": (deepinv_dip, STEPS[2:6])},
}


def least_effort(peer, efforts, ours, truth):
    """The first try that matches `ours`, or else the most accurate."""
    tries = []
    for effort in efforts:
        tries.append(timed(peer if effort is None else partial(peer, effort), truth))
        if tries[-1].decibels >= ours.decibels - 0.1:
            break
    return max(tries)


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--m", type=int, default=150)
    parser.add_argument("--solvers", nargs="+", default=list(PEERS))
    parser.add_argument("--peers", nargs="+", help="By default, all.")
    options = parser.parse_args()
    torch.manual_seed(0)
    warnings.simplefilter("ignore", ConvergenceWarning)
    truth = test_images(options, options.images)
    y, operator = ganprior.simulate("sensing", truth, m=options.m)
    print_header("Solver", "dB", "Seconds", "Peer", "dB", "Seconds", "Times faster")
    for solver in options.solvers:
        prior = fresh_prior(options)
        ours = timed(lambda: ganprior.solve(y, operator, prior, solver).x, truth)  # noqa: B023
        for name, (peer, efforts) in PEERS[solver].items():
            if name in (options.peers or [name]):
                theirs = least_effort(
                    partial(peer, y, operator.matrix, prior), efforts, ours, truth
                )
                cells = (
                    (f"{ours.decibels:.2f}", ours.seconds),
                    (f"{theirs.decibels:.2f}", theirs.seconds),
                )
                print_row(f"`{solver}`", *cells[0], name, *cells[1], theirs.seconds / ours.seconds)


if __name__ == "__main__":
    main()
