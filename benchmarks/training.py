"""How soon `train-generator` reaches the validation projection of a plain DCGAN loop.

Both train the networks of `celeba-dcgan`, and both are scored by `train-generator`'s validation.
The plain loop's clock counts only its training. The command's clock counts everything: start-up,
decoding into an empty cache, the Gaussian model, validation, checkpoints and W&B.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from copy import deepcopy
from itertools import chain, repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import yaml
from PIL import Image
from torch.nn.functional import softplus
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.functional import to_tensor

import ganprior
from ganprior.files.images import list_files
from ganprior.priors import Architecture, Prior
from ganprior.priors.networks import new_discriminator, new_generator
from lightning_modules.cli.parsing import bundled_configs
from lightning_modules.data import CelebaData
from lightning_modules.evaluation.metrics import psnr

RECIPE = yaml.safe_load(bundled_configs("train")["celeba-dcgan"].read_text())
ARCHITECTURE = Architecture(**RECIPE["architecture"])
SNAPSHOTS = 5


class Faces(Dataset):
    def __init__(self, data):
        self.data = data
        self.paths = data.split(list_files(data.root)[0])["train"]

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        face = self.data.crop(Image.open(self.paths[index]))
        return to_tensor(face.resize(ARCHITECTURE.image_shape[1:], Image.Resampling.BILINEAR))


def plain_loop(data, seconds, batch_size, rate, betas):
    """Train in float32 from the JPEG files, and return the networks at even intervals."""
    networks = new_generator(ARCHITECTURE), new_discriminator(ARCHITECTURE)
    generator, discriminator = (n.to(memory_format=torch.contiguous_format) for n in networks)
    for_g, for_d = (torch.optim.Adam(n.parameters(), rate, betas) for n in networks)
    loader = DataLoader(Faces(data), batch_size, shuffle=True, drop_last=True)
    snapshots, started = [], time.perf_counter()
    for real in chain.from_iterable(repeat(loader)):
        fake = generator(torch.randn(batch_size, ARCHITECTURE.latent_dim))
        for_d.zero_grad()
        (softplus(-discriminator(real)) + softplus(discriminator(fake.detach()))).mean().backward()
        for_d.step()
        for_g.zero_grad()
        softplus(-discriminator(fake)).mean().backward()
        for_g.step()
        if time.perf_counter() - started > seconds * (len(snapshots) + 1) / SNAPSHOTS:
            snapshots.append((time.perf_counter() - started, deepcopy(generator)))
        if len(snapshots) == SNAPSHOTS:
            return snapshots
    raise AssertionError("the loader is endless")


def validation_psnr(generator, images):
    prior = Prior(generator=generator)
    return psnr(ganprior.project(images, prior, thorough=False).x, images).mean().item()


def seconds_to_reach(target, data_dir, limit, interval):
    with TemporaryDirectory() as scratch:
        command = [
            *(sys.executable, "-m", "lightning_modules.cli.main", "train-generator"),
            *("--config", "celeba-dcgan", "--data_dir", data_dir, "--out", f"{scratch}/run"),
            *("--trainer.accelerator", "cpu", "--wandb.mode", "offline"),
            *("--trainer.val_check_interval", str(interval)),
        ]
        environment = os.environ | {"GANPRIOR_CACHE": scratch}
        started = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as run:
            for line in run.stderr:
                if found := re.search(r"project at ([\d.]+) dB", line):
                    seconds = time.perf_counter() - started
                    print(f"train-generator: {found[1]} dB at {seconds:.0f} s", flush=True)
                    if float(found[1]) >= target or seconds > limit:
                        run.kill()
                        return seconds if float(found[1]) >= target else None
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--interval", type=int, default=1000, help="Steps between validations.")
    parser.add_argument(
        "--paper",
        action="store_true",
        help="The plain loop takes the DCGAN paper's batch and Adam settings, not the recipe's.",
    )
    options = parser.parse_args()
    torch.manual_seed(0)
    data = CelebaData(options.data_dir, ARCHITECTURE.image_shape)
    images = data.held_out("validation", RECIPE["validation_images"]).images
    recipe = RECIPE["batch_size"], RECIPE["gan"]["learning_rate"], RECIPE["gan"]["betas"]
    settings = (128, 2e-4, (0.5, 0.999)) if options.paper else recipe

    scores = []
    for seconds, generator in plain_loop(data, options.seconds, *settings):
        scores.append((validation_psnr(generator, images), seconds))
        print(f"plain loop: {scores[-1][0]:.2f} dB at {seconds:.0f} s", flush=True)
    target, plain = max(scores)
    ours = seconds_to_reach(target, options.data_dir, options.seconds, options.interval)
    verdict = f"in {ours / plain:.2f} of its time" if ours else "not at all"
    print(f"train-generator reaches the plain loop's best, {target:.2f} dB, {verdict}")


if __name__ == "__main__":
    main()
