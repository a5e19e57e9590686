"""Sweep λ on validation images, score every solver on test images, and write a report."""

from collections.abc import Sequence
from typing import Any, Literal

from jsonargparse import ArgumentParser
from jsonargparse.typing import NonNegativeInt, PositiveInt

from lightning_modules.cli.loading import uncollected
from lightning_modules.cli.parsing import new_parser, parse, to_yaml
from lightning_modules.cli.trainer_options import add_trainer_arguments
from lightning_modules.settings import Rule, WandbSettings


def add_settings(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=str | None, help="The run's folder. By default, runs/CONFIG.")
    add("--prior", type=str, default="mnist-fc", help="A bundled prior's name, or a prior file.")
    add("--second_prior", type=str | None, help="For the second image of a mixture.")
    add("--dataset", type=str | None, help="Such as mnist. By default, the prior's.")
    add("--data_dir", type=str | None, help="By default, the bundled digits, or else ./data.")
    add("--images", type=PositiveInt, default=100, help="How many test images to score.")
    add("--validation_images", type=PositiveInt, default=32, help="For λ; at most --images.")
    add("--uncertainty_images", type=NonNegativeInt, default=0, help="How many auto samples for.")
    add(
        "--problems",
        type=list[str | dict[str, Any]],
        default=["sensing"],
        help="Such as '[denoise, {name: sensing, m: [50, 100]}]'.",
    )
    add("--solvers", type=list[str] | None, help="Such as '[map, csgm]'. null is all untrained.")
    add("--metrics", type=list[str], default=["psnr", "ssim"], help="Names, or import paths.")
    add("--end_to_end", type=str | dict[str, Any], default="sensing", help="Its training problem.")
    add("--training_steps", type=PositiveInt | None, help="Bounds whatever must be trained.")
    add("--search", type=Literal["fast", "thorough", "paper"], default="fast")
    add("--rule", type=Rule, default="best-mean", help="Which λ the test images get.")
    add("--seed", type=int, default=0)
    add("--batch_size", type=PositiveInt, default=100, help="Test images in one device's job.")
    add("--wandb", type=WandbSettings, default=WandbSettings())
    add_trainer_arguments(parser)


def run(arguments: Sequence[str]) -> None:
    parser = new_parser("evaluate-solvers", __doc__)
    add_settings(parser)
    given, name = parse(parser, arguments, "evaluate", default="demo")
    with uncollected():
        from lightning_modules.evaluation.run import evaluate_solvers

    evaluate_solvers(parser.instantiate(given), to_yaml(parser, given), name)
