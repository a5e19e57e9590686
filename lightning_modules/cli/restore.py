"""Restore damaged images, and write OUT/<stem>.png, or .tif, for each."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ganprior.errors import InputError, look_up, printable
from lightning_modules.cli.loading import uncollected

# Each problem's options: those that it needs, and those that it may have.
PROBLEMS = {
    "inpaint": (["mask"], []),
    "denoise": ([], []),
    "super-resolve": ([], ["factor"]),
    "deblur": (["kernel"], []),
    "blind-deblur": ([], []),
    "colorize": ([], []),
    "dequantize": ([], ["levels"]),
    "separate": ([], ["weights", "second_prior"]),
    "sensing": (["matrix"], []),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # It may quote a file's name.


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser("ganprior restore", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("inputs", nargs="+", type=_path, metavar="IMAGE", help="Files or folders.")
    add("--problem", help=f"{', '.join(PROBLEMS)}. With --matrix, it is sensing.")
    add("--out", type=_path, required=True, help="The folder for the results.")
    add("--prior", help="A name or a file. By default, mnist-fc for 28 × 28, else celeba-dcgan.")
    add("--solver", default="auto")
    add("--sheet", action="store_true", help="Also write sheet.png, with before and after.")
    add(
        "--range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="The values of black and white. By default, each file's own.",
    )
    add("--seed", type=int, default=0)
    add("--device", help="cpu or cuda. By default, cuda if there is one.")
    add = parser.add_argument_group("the problems' options").add_argument
    add("--mask", type=_path, help="inpaint: what is missing, in white or on a clear layer.")
    add("--factor", type=int, help="super-resolve: by default, up to the prior's size.")
    add("--kernel", type=_path, help="deblur: the blur, as an array file or a grey image.")
    add("--levels", type=int, help="dequantize: by default, as many as the image shows.")
    add("--weights", type=float, nargs=2, help="separate: by default, they are estimated.")
    add("--second_prior", help="separate: for the second image.")
    add(
        "--matrix",
        type=_path,
        help="sensing: A, (m, C*H*W), as .npy, .npz, .mat, .csv or .pt. FILE:NAME picks one of "
        "several arrays. Inputs are then such files too.",
    )
    return parser


def run(arguments: Sequence[str]) -> None:
    settings = build_parser().parse_intermixed_args(arguments)
    settings.problem = settings.problem or (settings.matrix and "sensing")
    if not settings.problem:
        raise InputError(f"name the --problem: {', '.join(PROBLEMS)}")
    needed, optional = look_up("problem", settings.problem, PROBLEMS)
    for name in (name for options in PROBLEMS.values() for group in options for name in group):
        given = getattr(settings, name) is not None
        if name in needed and not given:
            raise InputError(f"{settings.problem} needs --{name}")
        if given and name not in needed + optional:
            raise InputError(f"{settings.problem} takes no --{name}")
    if settings.range and settings.matrix:
        raise InputError("sensing takes no --range")
    if settings.range and not 0 < settings.range[1] - settings.range[0] < math.inf:
        raise InputError("--range needs a finite LOW below a finite HIGH")
    with uncollected():
        from lightning_modules.restoring.run import restore_files

    restore_files(settings)


def _path(text: str) -> Path:
    return Path(text).expanduser()
