"""Restore damaged images, and write OUT/<stem>.png for each."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ganprior.errors import InputError, look_up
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


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ganprior restore", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("inputs", nargs="+", type=_path, metavar="IMAGE", help="Files or folders.")
    add("--problem", help=f"{', '.join(PROBLEMS)}. With --matrix, it is sensing.")
    add("--out", type=_path, required=True, help="The folder for the results.")
    add("--prior", help="A name or a file. By default, mnist-fc for 28 × 28, else celeba-dcgan.")
    add("--solver", default="auto")
    add("--sheet", action="store_true", help="Also write sheet.png, with before and after.")
    add("--seed", type=int, default=0)
    add("--device", help="cpu or cuda. By default, cuda if there is one.")
    add = parser.add_argument_group("the problems' options").add_argument
    add("--mask", type=_path, help="inpaint: an image in which white marks what is missing.")
    add("--factor", type=int, help="super-resolve: by default, up to the prior's size.")
    add("--kernel", type=_path, help="deblur: the blur, as a .npy array or a grey image.")
    add("--levels", type=int, help="dequantize: by default, as many as the image shows.")
    add("--weights", type=float, nargs=2, help="separate: by default, they are estimated.")
    add("--second_prior", help="separate: for the second image.")
    add("--matrix", type=_path, help="sensing: A as .npy, (m, C·H·W). Inputs are then .npy too.")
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
    with uncollected():
        from lightning_modules.restoring.run import restore_files

    restore_files(settings)


def _path(text: str) -> Path:
    return Path(text).expanduser()
