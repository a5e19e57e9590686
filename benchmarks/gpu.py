"""`auto` on a GPU: its speed, and its accuracy beside the CPU's.

The images are the priors' own samples with some noise, so that it needs no data.
"""

import argparse
import time

import torch
from tables import print_header, print_row

import ganprior
from ganprior.runtime.seeds import stream
from lightning_modules.evaluation.metrics import psnr

PROBLEMS = "sensing", "inpaint", "super-resolve", "deblur", "mri", "denoise"
MEASUREMENTS = {"mnist-fc": 100, "celeba-dcgan": 1000}
# The CPU solves only the first few.
ON_BOTH = 4
# It takes the samples out of the generator's range, as real images are.
GRAIN = 0.02

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--images", type=int, default=256)
parser.add_argument("--device", default="cuda")
options = parser.parse_args()

print_header("Prior", "Problem", "Images a minute", "PSNR, GPU", "PSNR, CPU")
for name, m in MEASUREMENTS.items():
    on_cpu, on_gpu = ganprior.load_prior(name), ganprior.load_prior(name).to(options.device)
    x = on_cpu.generate(torch.randn(options.images, on_cpu.latent_dim, generator=stream("z")))
    x = (x + GRAIN * torch.randn(x.shape, generator=stream("grain"))).clamp(0, 1)
    for problem in PROBLEMS:
        size = {"m": m} if problem == "sensing" else {}
        few = ganprior.simulate(problem, x[:ON_BOTH], **size)
        scores = [psnr(ganprior.solve(*few, p).x.cpu(), x[:ON_BOTH]) for p in (on_gpu, on_cpu)]
        y, operator = ganprior.simulate(problem, x, **size)
        started = time.perf_counter()
        ganprior.solve(y, operator, on_gpu).x.cpu()
        rate = round(60 * len(x) / (time.perf_counter() - started))
        print_row(f"`{name}`", f"`{problem}`", rate, *(f"{each.mean():.2f}" for each in scores))
