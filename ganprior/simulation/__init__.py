"""The named problems: how to measure known images, for experiments."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, get_origin

import torch
from torch import Tensor

from ganprior.errors import InputError, look_up
from ganprior.importing import is_import_path
from ganprior.operators import Operator
from ganprior.runtime.rows import as_tensor
from ganprior.simulation import damage, mri, sensing, twins
from ganprior.simulation.custom import Custom
from ganprior.simulation.simulation import Simulation

PROBLEMS: dict[str, type[Simulation]] = {
    "sensing": sensing.Sensing,
    "sinusoid": sensing.SinusoidSensing,
    "sigmoid": sensing.SigmoidSensing,
    "phase-retrieval": sensing.PhaseRetrieval,
    "modulo": sensing.ModuloSensing,
    "mri": mri.Mri,
    "denoise": damage.Denoise,
    "inpaint": damage.Inpaint,
    "super-resolve": damage.SuperResolve,
    "dequantize": damage.Dequantize,
    "deblur": twins.Deblur,
    "blind-deblur": twins.BlindDeblur,
    "colorize": twins.Colorize,
    "blind-colorize": twins.BlindColorize,
    "binarize": twins.Binarize,
    "blind-binarize": twins.BlindBinarize,
    "separate": twins.Separate,
    "blind-separate": twins.BlindSeparate,
    "separate-nonlinear": twins.SeparateNonlinear,
}


def find_simulation(problem: str, **options: Any) -> Simulation:
    kind = Custom if is_import_path(problem) else look_up("problem", problem, PROBLEMS)
    if kind is Custom:
        noise = options.pop("noise", Custom.noise)
        options = {"noise": noise, "path": problem, "arguments": options}
    types: dict[str, Any] = {field.name: field.type for field in fields(kind)}
    for name, value in options.items():
        expected = look_up(f"option of {problem}", name, types)
        expected = dict if get_origin(expected) is dict else expected
        fits = isinstance(value, expected) or (type(value) is int and isinstance(0.0, expected))
        if not fits or (isinstance(value, int | float) and not 0 <= value < torch.inf):
            raise InputError(f"{value!r} is not a valid {name} for {problem}")
    return kind(**options)


def simulate(
    problem: str, x: Tensor, *, ids: Sequence[object] | None = None, seed: int = 0, **options: Any
) -> tuple[Tensor, Operator]:
    """Measure images as a named problem does, and return y and the operator.

    Args:
        problem: One of `PROBLEMS`.
        x: (B, C, H, W) in [0, 1], or pairs, (B, 2, C, H, W), for a mixture.
        ids: With the seed, an image's id fixes its noise and its mask. By default, its position.
        options: The problem's, such as `m=100`.
    """
    x = as_tensor(x)
    if not x.is_floating_point():
        raise InputError(f"x must be floating point on [0, 1], not {x.dtype}")
    names = [str(id_) for id_ in (range(len(x)) if ids is None else ids)]
    simulation = find_simulation(problem, **options)
    axes = (
        ("B", "2", "C", "H", "W")
        if isinstance(simulation, twins.Separate)
        else ("B", "C", "H", "W")
    )
    if x.ndim != len(axes) or len(x) == 0 or len(names) != len(x):
        raise InputError(f"x must be ({', '.join(axes)}) with an id for each, not {tuple(x.shape)}")
    return simulation(x.float(), names, seed)
