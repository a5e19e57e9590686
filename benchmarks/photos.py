"""`auto` with the photo prior against its peers, on the same measurements, in one run.

deblur:  deepinv's DPIR, given our denoiser and the true noise level.
inpaint: scikit-image's biharmonic inpainting.
time:    one pass of deepinv's DRUNet, and DPIR with it. Untrained weights take the same time.

`auto` is told neither λ nor the noise level. Each image is blurred by the next kernel in turn.
"""

import argparse
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, product
from pathlib import Path
from statistics import fmean, median
from unittest.mock import patch

import torch
from deepinv.models import DRUNet
from deepinv.optim import DPIR
from deepinv.physics import Blur, BlurFFT
from skimage.restoration import inpaint_biharmonic
from tables import print_header, print_row

from ganprior import load_prior, operators, simulate, solve
from ganprior.files.kernels import read_kernels
from ganprior.runtime.kernels import has_bfloat16
from ganprior.runtime.seeds import stream
from lightning_modules.data.whole import STANDARD_KERNELS, WholePhotoData
from lightning_modules.evaluation.metrics import psnr

NOISES = 0.01, 0.03
# Under `circular`, DPIR's data step is exact and quickest, as in its paper. `replicate` is the blur
# of `evaluate-solvers`, under which deepinv's data step iterates. Its default limits cost it
# under 0.01 dB on a validation crop with the largest kernel.
BORDERS = "circular", "replicate"
MASKS = "scratches", "text", "random"


def blurred(x, kernel, border, noise, id_):
    """y, and the same blur as deepinv's physics and as what `auto` is given."""
    kernel = kernel.to(x.device)
    if border == "circular":
        physics = ours = BlurFFT(x.shape[1:], kernel[None, None], device=x.device)
    else:
        physics = Blur(kernel[None, None], border, use_fft=True, device=x.device)
        ours = operators.blur(kernel)
        torch.testing.assert_close(ours(x), physics.A(x), atol=1e-4, rtol=0)
    draws = torch.randn(x.shape, generator=stream("noise", id_)).to(x.device)
    return physics.A(x) + noise * draws, physics, ours


def dpir(y, physics, noise, denoiser):
    with torch.no_grad():
        return DPIR(noise, denoiser, y.device)(y, physics).clamp(0, 1)


def with_any_level(denoiser):
    """deepinv gives σ as one number, and ours take one for each row."""
    return lambda x, sigma: denoiser(x, torch.as_tensor(sigma).to(x).reshape(-1).expand(len(x)))


def print_comparison(*labels, scores):
    """`scores` has our PSNR and the peer's for each image."""
    ours, theirs = map(fmean, zip(*scores, strict=True))
    wins = f"{sum(a > b for a, b in scores)} of {len(scores)}"
    print_row(*labels, f"{ours:.2f}", f"{theirs:.2f}", f"{ours - theirs:+.2f}", wins)


def deblurring(prior, images, kernels, options):
    print_header("Border", "Noise", "`auto`, dB", "DPIR, dB", "Gain", "Images won")
    for border, noise in product(options.borders, NOISES):
        scores = []
        for (id_, x), kernel in zip(images.items(), cycle(kernels())):
            y, physics, operator = blurred(x, kernel, border, noise, id_)
            theirs = dpir(y, physics, noise, with_any_level(prior.denoiser))
            scores.append([psnr(e, x).item() for e in (solve(y, operator, prior).x, theirs)])
        print_comparison(border, noise, scores=scores)


def inpainting(prior, images, kernels, options):
    print_header("Mask", "`auto`, dB", "Biharmonic, dB", "Gain", "Images won")
    for mask in MASKS:
        scores = []
        for id_, x in images.items():
            y, operator = simulate("inpaint", x, ids=[id_], mask=mask, noise=0)
            missing = ~operator.known[0, 0].cpu().numpy()
            filled = inpaint_biharmonic(y[0].cpu().numpy(), missing, channel_axis=0)
            theirs = torch.from_numpy(filled)[None].to(x).clamp(0, 1)
            scores.append([psnr(e, x).item() for e in (solve(y, operator, prior).x, theirs)])
        print_comparison(mask, scores=scores)


def seconds(method, repeats):
    """The median, after a first call that warms the caches."""
    times = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        method().cpu()  # The copy waits for a GPU.
        times.append(time.perf_counter() - started)
    return median(times[1:])


@contextmanager
def our_precision(dtype):
    """ganprior takes bfloat16 wherever the hardware has it, so float32 means hiding that."""
    with ExitStack() as hidden:
        if dtype == torch.float32:
            flags = {**torch.cpu.get_capabilities(), "avx512_bf16": False}
            hidden.enter_context(patch("torch.cpu.get_capabilities", return_value=flags))
            hidden.enter_context(patch("torch.cuda.is_bf16_supported", return_value=False))
        yield


def drunet_in(dtype, channels, device):
    """In one piece and laid out channels-last, which is its quickest."""
    network = DRUNet(channels, channels, pretrained=None, device=device).eval()
    network = network.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def denoise(x, sigma):
        # At other sizes, deepinv would run it on four overlapping parts.
        padded = torch.nn.functional.pad(x, (0, -x.shape[3] % 8, 0, -x.shape[2] % 8), "replicate")
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            return network(padded, sigma)[..., : x.shape[2], : x.shape[3]].float()

    return denoise


def timing(prior, images, kernels, options):
    """On the first image."""
    (id_, x), noise = next(iter(images.items())), NOISES[0]
    clock = partial(seconds, repeats=options.repeats)
    noisy, identity = simulate("denoise", x, noise=25 / 255)
    print_header("Problem", "Pixels", "Precision", "`auto`, s", "Peer", "s", "Times faster")
    for dtype in [torch.float32, *[torch.bfloat16] * has_bfloat16(x.device.type)]:
        drunet = drunet_in(dtype, x.shape[1], x.device)
        races = [("denoise", noisy, identity, "DRUNet", partial(drunet, noisy, 25 / 255))]
        for border in options.borders:
            y, physics, operator = blurred(x, kernels()[0], border, noise, id_)
            peer = partial(dpir, y, physics, noise, drunet)
            races.append((f"deblur, {border}", y, operator, "DPIR with DRUNet", peer))
        for problem, y, operator, name, peer in races:
            with our_precision(dtype):
                fresh = load_prior(options.prior).to(x.device)
                ours = clock(lambda given=(y, operator, fresh): solve(*given).x)
            theirs, size = clock(peer), "×".join(map(str, x.shape[2:]))
            print_row(
                problem, size, str(dtype).removeprefix("torch."), ours, name, theirs, theirs / ours
            )


PARTS = {"deblur": deblurring, "inpaint": inpainting, "time": timing}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--test_set", default="CBSD68", help="The subfolder of images.")
    parser.add_argument("--images", type=int, default=24)
    parser.add_argument("--crop", type=int, help="Only a corner of this side, for a quick try.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--borders", nargs="+", choices=BORDERS, default=BORDERS)
    parser.add_argument("--repeats", type=int, default=3, help="Of each timed call.")
    parser.add_argument("--prior", default="photo")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    data = WholePhotoData(options.data_dir)
    test = data.whole(data.files_in(options.test_set)[: options.images])
    if not test.ids:
        parser.error(f"there are no images in {data.root / options.test_set}")
    corner = ..., slice(options.crop), slice(options.crop)
    batches = map(test.part, test.batches(1))
    images = {b.ids[0]: b.images[corner].contiguous().to(options.device) for b in batches}
    prior = load_prior(options.prior).to(options.device)
    for part in options.parts:
        PARTS[part](prior, images, partial(read_kernels, data.root / STANDARD_KERNELS), options)


if __name__ == "__main__":
    main()
