"""Phase retrieval and blind deblurring, with the generator and without it, on test images.

Times are of one thread. `hio` gets as many starts as fit in `auto`'s time, if it needs them all.
"""

import time
from dataclasses import replace

import numpy as np
import torch
from measuring import held_out, options_parser
from PIL import Image
from tables import print_header, print_row

from ganprior import load_prior, simulate, solve
from ganprior.files.kernels import read_kernels
from ganprior.operators import blind_blur, blur
from lightning_modules.evaluation.metrics import psnr

KERNEL_SIZE = 31


def timed(*arguments, **options):
    started = time.process_time()
    x = solve(*arguments, **options).x
    return x, (time.process_time() - started) / len(x)


def phase_retrieval(options):
    prior, x = load_prior(options.prior), held_out(options, options.images)
    y, operator = simulate("fourier-phase-retrieval", x)

    def row(name, *arguments, **settings):
        found, seconds = timed(y, operator, *arguments, **settings)
        decibels = psnr(operator.aligned(found, x), x)
        shares = (f"{(decibels > each).float().mean():.0%}" for each in (30, options.above))
        print_row(name, f"{decibels.mean():.1f}", f"{decibels.min():.1f}", *shares, seconds)
        return seconds

    print_header("Solver", "Mean dB", "Worst", "Above 30", f"Above {options.above}", "s an image")
    allowed = row("`auto`", prior)
    row("`auto` without the generator", prior.with_parts(generator=None))
    starts = max(1, round(allowed / row("`hio`, one start", prior, "hio", restarts=1)))
    row(f"`hio`, up to {starts} starts", prior, "hio", restarts=starts)


def blind_deblurring(options):
    prior, x = load_prior(options.prior), held_out(options, options.images)
    print_header("Kernel", "Mean dB", "Worst", "s an image")
    for name, problem, parts in (
        ("Known", "deblur", prior),
        ("Unknown", "blind-deblur", prior),
        ("Unknown, without the generator", "blind-deblur", prior.with_parts(generator=None)),
    ):
        found, seconds = timed(*simulate(problem, x), parts)
        print_row(name, f"{psnr(found, x).mean():.2f}", f"{psnr(found, x).min():.1f}", seconds)


def photographs(options):
    """Each of the first images of CBSD68 gets the next of Levin's kernels, and noise of 0.01."""
    folder, prior, gains = options.data_dir / "photos", load_prior("photo"), []
    kernels, rim = read_kernels(folder / "kernels"), KERNEL_SIZE // 2
    operator = blind_blur(KERNEL_SIZE)
    aligner = replace(operator, off_centre=True)
    print_header("Image", "Kernel", "Blurred, dB", "`auto`", "Gain", "s")
    for number, path in enumerate(sorted((folder / "CBSD68").iterdir())[: options.images]):
        x = torch.tensor(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1)[None] / 255
        x, kernel = x[..., : options.side, : options.side], kernels[number % len(kernels)]
        noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(number))
        y = blur(kernel)(x) + 0.01 * noise
        found, seconds = timed(y, operator, prior)
        before, after = (
            psnr(*(v[..., rim:-rim, rim:-rim] for v in (aligner.aligned(each, x), x))).item()
            for each in (y, found)
        )
        gains.append(after - before)
        print_row(path.stem, len(kernel), before, after, f"{gains[-1]:+.2f}", seconds)
    print_row("Mean", "", "", "", f"{np.mean(gains):+.2f}", "")


def main():
    parts = {"phase": phase_retrieval, "blur": blind_deblurring, "photos": photographs}
    parser = options_parser(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--above", type=int, default=45, help="In dB: what counts as recovered.")
    parser.add_argument("--side", type=int, help="Photographs are cut to it.")
    options = parser.parse_args()
    parts[options.part](options)


if __name__ == "__main__":
    main()
