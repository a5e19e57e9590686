"""The Fréchet distance between a prior's samples and test images, for its model card."""

from argparse import ArgumentParser
from pathlib import Path

import torch

from ganprior import load_prior
from ganprior.runtime.seeds import stream
from lightning_modules.data import DATASETS
from lightning_modules.evaluation.perceptual import dino_features, frechet_distance

parser = ArgumentParser(description=__doc__)
parser.add_argument("--prior", default="mnist-fc")
parser.add_argument("--data_dir", type=Path, required=True)
parser.add_argument("--samples", type=int, default=256)
settings = parser.parse_args()

prior = load_prior(settings.prior)
data = DATASETS[prior.info["dataset"]](settings.data_dir, prior.image_shape)
test, other = (data.held_out(split, settings.samples).images for split in ("test", "validation"))
latents = torch.randn(len(test), prior.latent_dim, generator=stream("samples"))
reference = dino_features(test)
for name, images in ("samples", prior(latents)), ("validation images", other):
    distance = frechet_distance(dino_features(images), reference)
    print(f"{len(images)} {name} against {len(test)} test images: {distance:.0f}", flush=True)
