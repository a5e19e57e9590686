"""The one table of named problems, which `simulate`, `evaluate-solvers` and `restore` all read.

It gives classes by name, as `file:Class` in this package, so that `--help` can list the problems
without waiting for PyTorch.
"""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple


class Option(NamedTuple):
    """An option of `ganprior restore`, which the problem's `Damage` gets as a keyword argument.

    Problems that share an option's name must agree on its `type` and `nargs`.

    Attributes:
        type: Of each value. A `Path` is an input file, so it is never restored or overwritten.
        nargs: The number of values, if there are several.
        positive: Whether zero and less are refused.
    """

    name: str
    type: type
    help: str
    required: bool = False
    nargs: int | None = None
    positive: bool = False


class NamedProblem(NamedTuple):
    """An entry of the table.

    Attributes:
        simulation: The `Simulation` that measures known images. Its fields are the options of
            `simulate` and of an experiment's config.
        damage: The `Damage` that restores a user's files, if `restore` offers the problem.
            "damages:AsSimulated" takes the simulation's operator, so it needs no second class.
        options: Those of `restore`.
        advice: The first question for a user whose image the prior does not fit.
    """

    simulation: str
    damage: str = ""
    options: tuple[Option, ...] = ()
    advice: str = ""


PROBLEMS = {
    "sensing": NamedProblem(
        "sensing:Sensing",
        "damages:RawMeasurements",
        (
            Option(
                "matrix",
                Path,
                "A, (m, C*H*W), as .npy, .npz, .mat, .csv or .pt. FILE:NAME picks one of several "
                "arrays. Inputs are then such files too.",
                required=True,
            ),
        ),
        advice="are the measurements of an image on [0, 1]",
    ),
    "block-sensing": NamedProblem("sensing:BlockSensing"),
    "sinusoid": NamedProblem("sensing:SinusoidSensing"),
    "sigmoid": NamedProblem("sensing:SigmoidSensing"),
    "phase-retrieval": NamedProblem("sensing:PhaseRetrieval"),
    "fourier-phase-retrieval": NamedProblem("sensing:FourierPhaseRetrieval"),
    "modulo": NamedProblem("sensing:ModuloSensing"),
    "mri": NamedProblem(
        "sensing:Mri",
        "scans:KSpace",
        (
            Option("coils", Path, "their complex sensitivities, (K, H, W), as an array file."),
            Option("origin", str, "where position 0 lies in the image: centre, or corner."),
        ),
        advice="is the k-space zero wherever it was not sampled",
    ),
    "ct": NamedProblem(
        "sensing:Ct",
        "scans:Sinograms",
        (
            Option("angles", Path, "degrees, as an array file. By default, even over 180 or 360."),
            Option(
                "size", int, "a slice's side, if the detector spans its diagonal.", positive=True
            ),
            Option("axis", float, "the detector on the axis, from 0. By default, it is found."),
        ),
        advice="are --angles right",
    ),
    "denoise": NamedProblem("imaging:Denoise", "damages:Denoise"),
    "inpaint": NamedProblem(
        "imaging:Inpaint",
        "damages:Inpaint",
        (Option("mask", Path, "what is missing, in white or on a clear layer.", required=True),),
        advice="is the hole white in the mask",
    ),
    "super-resolve": NamedProblem(
        "imaging:SuperResolve",
        "damages:SuperResolve",
        (Option("factor", int, "by default 2, or up to a --prior's fixed size.", positive=True),),
    ),
    "dequantize": NamedProblem(
        "imaging:Dequantize",
        "damages:Dequantize",
        (Option("levels", int, "by default, as many as the image shows.", positive=True),),
    ),
    "dejpeg": NamedProblem("imaging:Dejpeg", "damages:Dejpeg"),
    "deblur": NamedProblem(
        "imaging:Deblur",
        "damages:Deblur",
        (Option("kernel", Path, "the blur, as an array file or a grey image.", required=True),),
    ),
    "blind-deblur": NamedProblem(
        "imaging:BlindDeblur",
        "damages:BlindDeblur",
        (Option("kernel_size", int, "the blur's longest side: odd, and at most 31."),),
    ),
    "colorize": NamedProblem("imaging:Colorize", "damages:Colorize"),
    "blind-colorize": NamedProblem("imaging:BlindColorize"),
    "binarize": NamedProblem("imaging:Binarize"),
    "blind-binarize": NamedProblem("imaging:BlindBinarize"),
    "separate": NamedProblem(
        "imaging:Separate",
        "damages:Separate",
        (
            Option("weights", float, "by default, they are estimated.", nargs=2),
            Option("second_prior", str, "for the second image."),
        ),
    ),
    "blind-separate": NamedProblem("imaging:BlindSeparate"),
    "separate-nonlinear": NamedProblem("imaging:SeparateNonlinear"),
}

# Of `restore` alone. In an experiment, the operator's import path is the problem's name.
OWN_OPERATOR = NamedProblem(
    "simulation:Custom",
    "scans:OwnOperator",
    (
        Option("operator", str, "your own, as module:name.", required=True),
        Option("shape", int, "C H W of an image, if nothing else settles it.", nargs=3),
    ),
    advice="is --range right",
)


def restorable() -> dict[str, NamedProblem]:
    """The problems that can be read from a user's files."""
    return {name: each for name, each in PROBLEMS.items() if each.damage} | {"own": OWN_OPERATOR}


def load_class(name: str) -> Any:
    """The class that an entry gives as `file:Class`."""
    return resolve_name(f"{__package__}.{name}")
