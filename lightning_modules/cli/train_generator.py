"""Train a prior, and write OUT/prior.safetensors. The same command resumes a stopped run."""

from collections.abc import Sequence
from typing import Literal

from jsonargparse import ArgumentParser
from jsonargparse.typing import NonNegativeInt, PositiveInt

from ganprior.architecture import Architecture
from ganprior.tuning import Papers
from lightning_modules.cli.loading import uncollected
from lightning_modules.cli.parsing import add_device_arguments, new_parser, parse, to_yaml
from lightning_modules.settings import DenoiserSettings, GanSettings, WandbSettings

Precision = Literal["auto", "32", "32-true", "bf16-mixed", "16-mixed"]


def build_parser() -> ArgumentParser:
    parser = new_parser("train-generator", __doc__)
    add = parser.add_argument
    add("--out", type=str | None, help="The run's folder. By default, runs/CONFIG.")
    add("--dataset", type=str, default="folder", help="Such as mnist, celeba or folder.")
    add("--data_dir", type=str | None, help="Where the dataset is. By default, ./data.")
    add("--seed", type=int, default=0)
    add("--batch_size", type=PositiveInt, default=64, help="Images a step, on each device.")
    add("--validation_images", type=PositiveInt, default=64, help="They choose and tune it.")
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
    add("--papers", type=Papers, default=Papers())
    add("--wandb", type=WandbSettings, default=WandbSettings())
    add_device_arguments(parser)
    add("--trainer.precision", type=Precision, default="auto", help="auto is the fastest.")
    add("--trainer.max_steps", type=PositiveInt, default=10_000, help="A step updates D and G.")
    add("--trainer.max_time", type=str | None, help="DD:HH:MM:SS, from this start.")
    add("--trainer.val_check_interval", type=PositiveInt, default=1000, help="Steps a checkpoint.")
    add("--trainer.log_every_n_steps", type=PositiveInt, default=50)
    return parser


def run(arguments: Sequence[str]) -> None:
    parser = build_parser()
    given, name = parse(parser, arguments, "train", default="mnist-fc")
    with uncollected():
        from lightning_modules.training.run import train_generator

    train_generator(parser.instantiate(given), to_yaml(parser, given), name)
