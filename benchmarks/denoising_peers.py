"""`dpir`, `diffpir` and `dps` against deepinv's, with the same denoiser, physics and draws."""

import time

import deepinv
import rivals
import torch
from measuring import held_out, options_parser
from tables import print_header, print_row

from ganprior import load_prior, solve
from lightning_modules.evaluation.metrics import psnr

NOISE = 0.03
PEERS = {"dpir": rivals.deepinv_dpir, "diffpir": rivals.deepinv_diffpir, "dps": rivals.deepinv_dps}


def physics_for(shape, m):
    physics, draws = deepinv.physics, torch.Generator().manual_seed(0)
    return {
        "sensing": physics.CompressedSensing(m, shape, rng=draws),
        "inpaint": physics.Inpainting(shape, 0.3, rng=draws),
        "deblur": physics.BlurFFT(shape, torch.eye(7)[None, None] / 7),
        "super-resolve": physics.Downsampling(shape, "bicubic", 4),
    }


@torch.no_grad()
def scored(method, truth, *arguments, **options):
    """dB, and seconds of the processor, which other processes disturb less than the clock."""
    started = time.process_time()
    x = method(*arguments, **options)
    return psnr(getattr(x, "x", x).clamp(0, 1), truth).mean(), time.process_time() - started


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--solvers", nargs="+", default=list(PEERS))
    parser.add_argument("--problems", nargs="+", help="By default, all.")
    options = parser.parse_args()
    truth, prior = held_out(options, options.images), load_prior(options.prior)
    prior.denoiser(truth, torch.ones(len(truth)))  # Neither side pays for the first call.
    print_header("Solver", "Problem", "dB", "s", "deepinv's dB", "s", "Times faster")
    for solver in options.solvers:
        for name, physics in physics_for(prior.image_shape, options.m).items():
            if name not in (options.problems or [name]):
                continue
            physics.set_noise_model(deepinv.physics.GaussianNoise(NOISE, torch.Generator()))
            inputs = physics(truth), physics, prior
            ours, seconds = scored(solve, truth, *inputs, solver, noise_level=NOISE)
            theirs, others = scored(PEERS[solver], truth, *inputs, NOISE)
            cells = f"{ours:.2f}", seconds, f"{theirs:.2f}", others, others / seconds
            print_row(f"`{solver}`", name, *cells)


if __name__ == "__main__":
    main()
