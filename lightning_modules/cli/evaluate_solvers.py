"""Sweep λ on validation images, score every solver on test images, and write a report."""

import argparse
import json
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Literal

from jsonargparse import ArgumentParser, Namespace
from jsonargparse.typing import NonNegativeInt, PositiveInt

from lightning_modules.cli.loading import uncollected
from lightning_modules.cli.parsing import new_parser, parse, to_yaml
from lightning_modules.cli.trainer_options import add_trainer_arguments
from lightning_modules.settings import Rule, WandbSettings


def add_settings(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=str | None, help="The run's folder. By default, runs/CONFIG.")
    add(
        "--prior", type=str, default="mnist-fc", help="A name, a file, module:function or hf:MODEL."
    )
    add("--priors", type=list[str] | None, help="Several to compare, in place of --prior.")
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
    add(
        "--solvers",
        type=list[str | dict[str, Any]] | None,
        help="Such as '[map, {name: csgm, label: Ours, lam: 0.1}]'. null is all quick ones.",
    )
    add("--metrics", type=list[str], default=["psnr", "ssim"], help="Names, or import paths.")
    add("--end_to_end", type=str | dict[str, Any], default="sensing", help="Its training problem.")
    add("--training_steps", type=PositiveInt | None, help="Bounds whatever must be trained.")
    add("--search", type=Literal["fast", "thorough", "paper"], default="fast")
    add("--rule", type=Rule, default="best-mean", help="Which λ the test images get.")
    add("--seed", type=int, default=0)
    add("--seeds", type=list[int] | None, help="Several to repeat under, in place of --seed.")
    add("--save_reconstructions", type=bool, default=False, help="Keeps them, for new metrics.")
    add("--batch_size", type=PositiveInt, default=100, help="Test images in one device's job.")
    add("--wandb", type=WandbSettings, default=WandbSettings())
    add_trainer_arguments(parser)


def parse_settings(parser: ArgumentParser, arguments: Sequence[str]) -> tuple[Namespace, str]:
    """As `parse`. `--prior` replaces a config's `priors`, and `--priors+` adds to its `prior`."""
    front = argparse.ArgumentParser(parser.prog, add_help=False, allow_abbrev=False)
    for name in "prior", "seed", "priors+", "seeds+", "solvers+":
        front.add_argument(f"--{name}", action="append")
    front.add_argument("--print_config", action="store_true")
    parsed, others = front.parse_known_args(arguments)
    given = {name: values for name, values in vars(parsed).items() if values}
    for name in {"prior", "seed"} & given.keys():
        others = [f"--{name}s=null", *others, f"--{name}={given.pop(name)[-1]}"]
    last = ["--print_config"] * given.pop("print_config", False)
    if given:  # Left alone, jsonargparse would take a list that is null for an empty one.
        settings, _ = parse(deepcopy(parser), others, "evaluate", default="demo")
    for name, values in given.items():
        if settings[plural := name.removesuffix("+")] is None:
            others.append(f"--{plural}={json.dumps(_implied(settings, plural))}")
        others += [f"--{name}={value}" for value in values]
    return parse(parser, others + last, "evaluate", default="demo")


def _implied(settings: Namespace, plural: str) -> list:
    if plural != "solvers":
        return [settings[plural.removesuffix("s")]]
    with uncollected():
        from lightning_modules.evaluation.learned import DEFAULT_SOLVERS

    return DEFAULT_SOLVERS


def run(arguments: Sequence[str]) -> None:
    parser = new_parser("evaluate-solvers", __doc__)
    add_settings(parser)
    given, name = parse_settings(parser, arguments)
    with uncollected():
        from lightning_modules.evaluation.run import evaluate_solvers

    evaluate_solvers(parser.instantiate(given), to_yaml(parser, given), name)
