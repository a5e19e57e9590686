"""Train a prior, and write OUT/prior.safetensors. The same command resumes a stopped run."""

from collections.abc import Sequence

from lightning_modules.cli.loading import uncollected
from lightning_modules.cli.parsing import parse, to_yaml
from lightning_modules.training.recipe import build_parser


def run(arguments: Sequence[str]) -> None:
    parser = build_parser(__doc__)
    given, name = parse(parser, arguments, "train", default="mnist-fc")
    with uncollected():
        from lightning_modules.training.run import train_generator

    train_generator(parser.instantiate(given), to_yaml(parser, given), name)
