"""Restore damaged images, and write OUT/<stem>.png, or .tif, for each."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from ganprior.errors import InputError, look_up, printable, require_positive
from ganprior.simulation.table import restorable
from lightning_modules.cli.loading import uncollected


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # It may quote a file's name.


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser("ganprior restore", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("inputs", nargs="+", type=_path, metavar="IMAGE", help="Files or folders.")
    add("--problem", help=f"{', '.join(restorable())}. --matrix and --operator need none.")
    add("--out", type=_path, required=True, help="The folder for the results.")
    add(
        "--prior",
        help="A name, a file, module:function or hf:MODEL. By default photo, but mnist-fc for a "
        "digit of 28 × 28, and celeba-dcgan for a face of 64 × 64.",
    )
    add("--solver", default="auto")
    add("--sheet", action="store_true", help="Also write sheet.png, with before and after.")
    add(
        "--uncertainty",
        action="store_true",
        help="Also write <stem>-uncertainty.tif: the deviation of each value. It is slower.",
    )
    add(
        "--sharpness",
        type=float,
        default=0.0,
        help="From 0, the most exact image, to 1, a realistic one whose fine detail is invented.",
    )
    add(
        "--range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="The values of black and white. By default, each file's own.",
    )
    add("--seed", type=int, default=0)
    add("--device", help="cpu or cuda. By default, cuda if there is one.")
    group = parser.add_argument_group("the problems' options")
    uses = [(name, option) for name, problem in restorable().items() for option in problem.options]
    for option in {option.name: option for _, option in uses}.values():  # Problems may share one.
        group.add_argument(
            f"--{option.name}",
            type=_path if option.type is Path else option.type,
            nargs=option.nargs,
            help=" ".join(f"{name}: {own.help}" for name, own in uses if own.name == option.name),
        )
    return parser


def run(arguments: Sequence[str]) -> None:
    settings = build_parser().parse_intermixed_args(arguments)
    settings.problem = (
        settings.problem or (settings.matrix and "sensing") or (settings.operator and "own")
    )
    if not settings.problem:
        raise InputError(f"name the --problem: {', '.join(restorable())}")
    settings.options = _problem_options(settings)
    if settings.uncertainty and settings.solver != "auto":
        raise InputError("only the solver auto gives an uncertainty")
    if not 0 <= settings.sharpness <= 1:
        raise InputError(f"--sharpness must be 0 to 1, not {settings.sharpness}")
    if settings.sharpness and settings.solver != "auto":
        raise InputError("only the solver auto takes a --sharpness")
    if settings.range and settings.matrix:
        raise InputError("sensing takes no --range")
    if settings.range and not 0 < settings.range[1] - settings.range[0] < math.inf:
        raise InputError("--range needs a finite LOW below a finite HIGH")
    names = settings.prior, settings.options.get("second_prior")
    if settings.operator or any(":" in str(name) for name in names):
        # Last, so that a file there cannot stand in for an installed module.
        sys.path.append(str(Path.cwd()))
    with uncollected():
        from lightning_modules.restoring.run import restore_files

    restore_files(settings)


def _problem_options(settings: argparse.Namespace) -> dict[str, Any]:
    """The values given for the problem's options, checked against its entry in the table."""
    own = look_up("problem", settings.problem, restorable()).options
    names = (option.name for problem in restorable().values() for option in problem.options)
    given = {name: value for name in names if (value := getattr(settings, name)) is not None}
    if absent := [option.name for option in own if option.required and option.name not in given]:
        raise InputError(f"{settings.problem} needs --{absent[0]}")
    if foreign := given.keys() - {option.name for option in own}:
        raise InputError(f"{settings.problem} takes no --{min(foreign)}")
    require_positive(**{o.name: given[o.name] for o in own if o.positive and o.name in given})
    return given


def _path(text: str) -> Path:
    return Path(text).expanduser()
