"""The settings of a training. This file imports no PyTorch, so that `--help` is quick."""

from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from jsonargparse.typing import NonNegativeInt, PositiveInt

from ganprior.architecture import Architecture
from ganprior.tuning import Papers
from lightning_modules.cli.parsing import find_config, new_parser, read_settings
from lightning_modules.cli.trainer_options import add_trainer_arguments
from lightning_modules.settings import (
    DenoiserSettings,
    GanSettings,
    SharpenerSettings,
    WandbSettings,
)


def build_parser(description: str | None = None) -> ArgumentParser:
    parser = new_parser("train-generator", description)
    add = parser.add_argument
    add("--out", type=str | None, help="The run's folder. By default, runs/CONFIG.")
    add("--dataset", type=str, default="folder", help="Such as mnist, celeba or folder.")
    add("--data_dir", type=str | None, help="Where the dataset is. By default, ./data.")
    add(
        "--generator",
        type=str | None,
        help="module:function that returns a prior. Its generator is kept, and the rest is fitted.",
    )
    add("--seed", type=int, default=0)
    add("--batch_size", type=PositiveInt, default=64, help="Images a step, on each device.")
    add("--validation_images", type=PositiveInt, default=64, help="They choose and tune it.")
    add("--frechet_samples", type=NonNegativeInt, default=0, help="To log a Fréchet distance.")
    add("--covariance_rank", type=PositiveInt, default=400, help="Of the prior's Gaussian model.")
    add(
        "--encoder_steps",
        type=NonNegativeInt,
        default=10_000,
        help="It starts searches; 0 is none.",
    )
    add("--architecture", type=Architecture, default=Architecture())
    add("--gan", type=GanSettings, default=GanSettings())
    add("--denoiser", type=DenoiserSettings, default=DenoiserSettings())
    add("--sharpener", type=SharpenerSettings, default=SharpenerSettings())
    add("--papers", type=Papers, default=Papers())
    add("--wandb", type=WandbSettings, default=WandbSettings())
    add_trainer_arguments(parser, max_steps=10_000, val_check_interval=1000, log_every_n_steps=50)
    return parser


def recipe_file(name: str) -> Path:
    return find_config(name, "train")


def read_recipe(name: str, **changes: Any) -> Namespace:
    """The settings in a bundled recipe or a YAML file, with these changes."""
    parser = build_parser()
    return parser.instantiate(read_settings(parser, "train", [recipe_file(name), changes]))
