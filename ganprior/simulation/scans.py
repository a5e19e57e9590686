"""Files that hold measurements and no image: sinograms, k-space, and those of a user's operator.

Their units are the user's own, so each slice is brought to [0, 1] for the prior, and back.
"""

import math
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ganprior import operators
from ganprior.errors import InputError, look_up
from ganprior.files import arrays, images
from ganprior.files.scale import Scale
from ganprior.operators import Operator
from ganprior.operators.physics import as_operator
from ganprior.operators.probes import probed
from ganprior.optim.conjugate_gradient import roughly_solve
from ganprior.priors import Prior
from ganprior.problem import Problem, Shape
from ganprior.runtime.rows import flat
from ganprior.simulation.damages import Damage
from ganprior.simulation.geometry import axis_offset, even_angles
from ganprior.simulation.sensing import LARGEST_MATRIX
from ganprior.simulation.simulation import Custom
from ganprior.solution import Solution
from ganprior.solvers.back_projection import FilteredBackProjection
from ganprior.solving import solve

# A rough image, from so many steps of least squares with this ridge, has about this share of the
# true peak.
ROUGH_STEPS, ROUGH_RIDGE, ROUGH_PEAK = 12, 1e-4, 0.8
# While a result reaches an end of its range, that is doubled, up to so many tries.
MOST_TRIES = 4
# Times the rough range. `fbp` loses nothing by so much room.
FBP_ROOM = 100
# Of the greatest value. Line integrals are far smaller at the detector's ends.
OPEN_BEAM = 0.9
IS_CENTRED = {"centre": True, "center": True, "corner": False}


class Scans(Damage, ABC):
    """y = T(x) + noise. A file holds the measurements of one slice, or of several.

    Attributes:
        undershoot: The share of its peak by which a smoothed rough image may fall below zero, and
            still be taken for an image without negative values.
    """

    undershoot = 0.02

    @abstractmethod
    def problem(self, stored: Tensor, prior: Prior) -> tuple[Tensor, Shape]:
        """From a file's array: y, (slices, ...), and the shape of x."""

    def read(self, path: Path, prior: Prior) -> tuple[Tensor, Shape, Damage]:
        """y for each of a file's slices, the shape of x, and this damage as the file shows it."""
        if path.suffix.lower() not in images.SUFFIXES:
            stored = _read(path, 1, 2, 3, 4)
        else:
            pages = [page.colours.transpose(2, 0, 1) for page in images.read_pages(path)]
            if len({page.shape for page in pages}) > 1:
                raise InputError("its pages differ in size")
            stored = torch.from_numpy(np.stack(pages).astype(np.float32)).squeeze((0, 1))
        y, shape = self.problem(stored, prior)
        found = self.for_image(y)
        return y, Problem.of(y[:1], found.operator(y[:1]), prior, shape).shape, found

    def restore(
        self, y: Tensor, shape: Shape, prior: Prior, scale: Scale | None, **options: Any
    ) -> Solution:
        """One slice, (1, ...), with x in y's units. `scale` gives its black and white, if known."""
        problem = Problem.of(y, self.operator(y), prior, shape)
        problem = problem.calibrated()
        within = partial(_solve_within, problem, prior, options)
        # A prior of one size has learned its images' brightness, so that is not rescaled.
        if scale or prior.image_shape or not problem.is_linear():
            return within(scale or Scale(0, 1))
        low, high = _rough_range(problem, self.undershoot)
        if isinstance(options["solver"], FilteredBackProjection):
            # It is linear, but does not give a constant back, so each sign is found on its own.
            solution = within(Scale(0, reach := FBP_ROOM * (high - low)))
            negative = within(Scale(0, -reach)).x if low < 0 else 0
            return replace(solution, x=solution.x + negative)
        for _ in range(MOST_TRIES):
            solution, span = within(Scale(low, high)), high - low
            at_top = bool(solution.x.max() > high - 1e-3 * span)
            at_bottom = bool(solution.x.min() < low + 1e-3 * span) and low < 0
            if not (at_top or at_bottom):
                break
            low, high = low - span * at_bottom, high + span * at_top
        return solution


def _read(path: Path, *axes: int) -> Tensor:
    return arrays.read_array(path, axes, LARGEST_MATRIX, may_be_complex=True)


def _solve_within(
    problem: Problem, prior: Prior, options: dict[str, Any], scale: Scale
) -> Solution:
    """For an image that runs from `scale.low` to `scale.high`."""
    (low, high), y, operator = scale, problem.y, problem.operator
    span = unit = high - low
    if problem.is_linear():  # The operator keeps its type, which some solvers need.
        y = (y - operator(problem.lam.new_full((1, *problem.shape), low))) / span
    else:
        unit = 1
        if scale != (0, 1):
            operator = operators.Function(lambda x: problem.operator(low + span * x))
    found = solve(y, operator, prior, shape=problem.shape, **options)
    noise = None if found.noise is None else unit * found.noise
    deviation = None if found.deviation is None else span * found.deviation
    return replace(found, x=low + span * found.x, noise=noise, deviation=deviation)


def _rough_range(problem: Problem, undershoot: float) -> Scale:
    def normal(x: Tensor) -> Tensor:
        return problem.adjoint(problem.forward(x.view(1, *problem.shape))).flatten(1)

    size = problem.y.abs().max().item() or 1  # So that no square overflows.
    target = problem.adjoint(flat(problem.y) / size).flatten(1)
    ridge = (ROUGH_RIDGE * normal(target).norm() / target.norm()).nan_to_num()
    rough = size * roughly_solve(lambda x: normal(x) + ridge * x, target, ROUGH_STEPS)
    low, high = rough.min().item(), rough.max().item()
    smoothed = avg_pool2d(rough.view(problem.shape), 5, 1, 2, count_include_pad=False)
    low = low if smoothed.min() < -undershoot * max(high, 0) else 0
    return Scale(low / ROUGH_PEAK, max(high, 0) / ROUGH_PEAK if max(high, -low) > 0 else 1)


class Sinograms(Scans):
    """(detectors, views) for each slice, or the reverse, in the geometry of `operators.Radon`.

    Args:
        angles: An array file of degrees. By default they are spread evenly over half a turn, or
            over a whole one if the sinogram shows that.
        size: The slice's side, if the detector spans its diagonal and not its width.
        axis: The detector that the axis of rotation lies on. By default, the sinogram shows it.
    """

    undershoot = 0.15  # Few views leave dark streaks.

    def __init__(
        self, angles: Path | None = None, size: int | None = None, axis: float | None = None
    ) -> None:
        self.angles = _read(angles, 1, 2).real.flatten() if angles else None
        self.size, self.axis = size, axis
        if self.angles is not None and len(self.angles) > 4 and self.angles.abs().max() < 6.3:
            raise InputError(f"{angles} seems to hold radians, but the angles are in degrees")

    def problem(self, stored: Tensor, prior: Prior) -> tuple[Tensor, Shape]:
        if stored.ndim not in (2, 3) or stored.is_complex():
            raise InputError(
                "a sinogram is real, (detectors, views) or (slices, detectors, views), "
                f"but this is {stored.dtype} {tuple(stored.shape)}"
            )
        forms = [stored, stored.mT]
        if self.angles is not None:
            forms = [form for form in forms if form.shape[-1] == len(self.angles)]
        if not forms:
            raise InputError(
                f"it is {tuple(stored.shape)}, but --angles has another count of views"
            )
        stored = min(forms, key=_unevenness)
        if 0 < OPEN_BEAM * stored.max() < stored[..., [0, -1], :].median():
            raise InputError(
                "it is brightest at the edges, as raw intensities are; take -log(I/I0)"
            )
        if self.axis is not None and not 0 <= self.axis < stored.shape[-2]:
            raise InputError(f"--axis must lie on one of its {stored.shape[-2]} detectors")
        side = self.size or stored.shape[-2]
        return stored.reshape(-1, 1, *stored.shape[-2:]), (1, side, side)

    def for_image(self, y: Tensor) -> Damage:
        """With the geometry of a file's slices, whose sum is a sinogram too."""
        found, total, middle = copy(self), y.sum((0, 1)), y.shape[-2] // 2
        found.angles = even_angles(total) if self.angles is None else self.angles
        if self.angles is None and found.angles.max() > 180:
            found.findings += ("a whole turn",)
        if self.axis is None and (offset := axis_offset(total, found.angles)):
            found.axis = middle + offset
            found.findings += (f"axis {found.axis:.2f}",)
        return found

    def operator(self, y: Tensor) -> Operator:
        detectors = y.shape[-2]
        angles = even_angles(y.sum((0, 1))) if self.angles is None else self.angles
        offset = 0 if self.axis is None else self.axis - detectors // 2
        return operators.Radon(angles, circle=self.size in (None, detectors), offset=offset)


def _unevenness(sinograms: Tensor) -> float:
    """Every view sums to the object's mass, which shows which axis holds the views."""
    masses = sinograms.mean(-2)
    return (masses - masses.mean(-1, keepdim=True)).abs().mean().item()


class KSpace(Scans):
    """Complex, (H, W) for each slice or (K, H, W) with coils, and zero where nothing was sampled.

    Args:
        coils: An array file of their sensitivities, (K, H, W).
        origin: Where position 0 lies in the image. The data show where frequency 0 does.
    """

    undershoot = math.inf  # A magnitude is never negative.

    def __init__(self, coils: Path | None = None, origin: str = "centre") -> None:
        self.coils = _read(coils, 3) if coils else None
        self.centred_image = look_up("origin", origin, IS_CENTRED)

    def problem(self, stored: Tensor, prior: Prior) -> tuple[Tensor, Shape]:
        each = (1, *stored.shape[-2:]) if self.coils is None else tuple(self.coils.shape)
        fits = stored.ndim in (2, 3) if self.coils is None else stored.shape[-3:] == each
        if not (fits and stored.is_complex()):
            wanted = "(H, W), or (K, H, W) with --coils" if self.coils is None else each
            raise InputError(
                f"the k-space of a slice is complex, {wanted}, "
                f"but this is {stored.dtype} {tuple(stored.shape)}"
            )
        return stored.reshape(-1, *each), (1, *each[1:])

    def operator(self, y: Tensor) -> Operator:
        strength = y.abs().sum((0, 1))
        strongest_row = int(strength.amax(1).argmax()) / len(strength)
        is_centred = 0.25 <= strongest_row < 0.75
        return operators.Fourier(
            operators.Mask(strength > 0), self.coils, is_centred, self.centred_image
        )


class OwnOperator(Scans):
    """What the operator at an import path gives, for images of `shape`, (C, H, W)."""

    def __init__(self, operator: str, shape: list[int] | None = None) -> None:
        self.own, self.shape = Custom(path=operator).built, shape and tuple(shape)

    def problem(self, stored: Tensor, prior: Prior) -> tuple[Tensor, Shape]:
        if not (shape := self.shape or prior.image_shape):
            if stored.ndim == 1:
                raise InputError("give the shape of the images, as --shape C H W")
            y = stored if stored.ndim == 4 else stored.reshape(-1, 1, *stored.shape[-2:])
            try:
                return y, Problem.of(y[:1], self.own, prior).shape
            except InputError as error:
                raise InputError(
                    "the operator gives no such y from an image of y's size; "
                    "give the images' shape, as --shape C H W"
                ) from error
        stored = stored.to(prior.device)
        each = probed(self.operator(stored), shape, stored.device)[1].shape[1:]
        wanted, found = ([n for n in sizes if n != 1] for sizes in (each, stored.shape))
        if wanted not in (found, found[1:]):
            raise InputError(f"it is {tuple(stored.shape)}, but the operator gives {tuple(each)}")
        return stored.reshape(-1, *each).cpu(), shape

    def operator(self, y: Tensor) -> Operator:
        return as_operator(self.own, y.device)
