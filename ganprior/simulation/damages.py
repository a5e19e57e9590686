"""The kinds of damage that `restore` offers: the options of each, and how it is undone in tiles.

Damaged images y are (B, C, H, W), on about [0, 1] and on the CPU. Under a prior of one size,
`framed.py` takes the place of `undo`.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ganprior import operators
from ganprior.errors import InputError
from ganprior.files import arrays, masks
from ganprior.files.kernels import read_kernel
from ganprior.files.page import Page
from ganprior.operators import Operator
from ganprior.operators.jpeg import BLOCK
from ganprior.priors import Prior, Product, load_prior
from ganprior.runtime.tiling import MARGIN, MULTIPLE, SIDE
from ganprior.simulation.frame import Size
from ganprior.simulation.holes import fill_holes
from ganprior.simulation.imaging import KERNEL_SIZE, LARGEST_BLIND_KERNEL
from ganprior.simulation.sensing import LARGEST_MATRIX
from ganprior.simulation.simulation import Simulation, find_simulation
from ganprior.simulation.table import load_class, restorable
from ganprior.simulation.tiled import TiledSolver
from ganprior.solution import Solution
from ganprior.solvers.blind_deblurring import photograph_kernel
from ganprior.solvers.blind_kernel import trimmed

# The most levels that are found unaided. With more, almost any 8-bit value lies beside a level.
MOST_LEVELS = 64
# A change between neighbours that is rare in a photograph.
SHARP_EDGE = 0.3
# Deblurring assumes at least the noise of rounding to 8 bits, or for JPEG this times the root of
# its lowest frequencies' step. That was best on validation photographs at qualities 40 to 95.
ROUNDING_NOISE, JPEG_NOISE = 0.0012, 0.0065
# What a found kernel's own error is worth. Twice this lost 0.5 dB on validation photographs.
KERNEL_NOISE = 0.01


class Damage:
    """y = T(x) + noise, for a user's files. It is built from the options of `restore`.

    Attributes:
        missing: (H, W), True at the pixels whose values mean nothing.
        adds_colour: Whether y is read as grey, and the result has colour.
        matrix: A, if the files hold raw measurements, Ax, in place of images.
        findings: What `for_image` has found that the user should check, in words.
        takes_means: Whether T takes means of pixels, so that y may be shifted and scaled.
        restores_peaks: Whether x may be much brighter in places than any of y.
    """

    missing: np.ndarray | None = None
    adds_colour: bool = False
    matrix: operators.Matrix | None = None
    findings: tuple[str, ...] = ()
    takes_means: ClassVar[bool] = False
    restores_peaks: ClassVar[bool] = False

    def operator(self, y: Tensor) -> Operator:
        """T, for images of y's size."""
        return operators.Identity()

    def undo(self, y: Tensor, solver: TiledSolver, page: Page | None) -> Solution:
        """One image at its own pixels. `page` is the file's, if y comes from one."""
        return solver(y, self.operator(y))

    def for_image(self, y: Tensor) -> Damage:
        """With whatever the options leave open read from one image. Equal damages share a batch."""
        return self

    def objection_to(self, prior: Prior) -> str:
        """Why this prior cannot do the job, and what can, to follow its name. Empty if it can."""
        return ""

    def full_prior(self, prior: Prior) -> Prior:
        """The prior of all that is unknown, given that of one image."""
        return prior

    def restored_size(self, size: Size) -> Size:
        return size


def find_damage(problem: str, **options: Any) -> Damage:
    """The damage that the table gives for a name. It reads the files that its options name."""
    kind = load_class(restorable()[problem].damage)
    return kind(find_simulation(problem, **options)) if kind is AsSimulated else kind(**options)


@dataclass(frozen=True)
class AsSimulated(Damage):
    """y = T(x) + noise, with the T that a simulation gives its solver.

    T takes one image and keeps its shape. If the simulation draws T, one draw serves all files.
    """

    simulation: Simulation

    def operator(self, y: Tensor) -> Operator:
        return self.simulation.blind_operator or self.simulation.operator(y[:1], [""], 0)

    def undo(self, y: Tensor, solver: TiledSolver, page: Page | None) -> Solution:
        return solver(y, self.operator(y), side=max(y.shape))  # Whole, since T may not be local.


class RawMeasurements(Damage):
    """y = Ax + noise, (B, m). `matrix` is an array file of A, (m, C·H·W)."""

    def __init__(self, matrix: Path) -> None:
        self.matrix = operators.Matrix(arrays.read_array(matrix, (2,), LARGEST_MATRIX))


class Denoise(Damage):
    """y = x + noise."""

    takes_means = True


class Inpaint(Damage):
    """y = x, except in the hole that the image file `mask` marks. Known pixels are kept exactly."""

    takes_means = True

    def __init__(self, mask: Path) -> None:
        self.missing = masks.read_mask(mask)
        self.known = ~torch.from_numpy(self.missing)

    def undo(self, y: Tensor, solver: TiledSolver, page: Page | None) -> Solution:
        return solver.conclude(fill_holes(solver.as_certain(y), self.known, solver))


@dataclass(frozen=True)
class SuperResolve(Damage):
    """y = Dx + noise, where D shrinks by a `factor`, 2 by default, with an unknown filter."""

    takes_means = restores_peaks = True

    factor: int | None = None

    def restored_size(self, size: Size) -> Size:
        return (self.factor or 2) * size[0], (self.factor or 2) * size[1]

    def undo(self, y: Tensor, solver: TiledSolver, page: Page | None) -> Solution:
        factor = self.factor or 2
        operator = operators.Downsample(factor, "unknown")
        # Tiles are cut from y. Enlarged, they have their usual size, and by 2 or 4 their alignment.
        margin = max(4, MARGIN // factor)
        return solver(y, operator, side=SIDE // factor, margin=margin, multiple=MULTIPLE // 2)


class Deblur(Damage):
    """y = k ∗ x + noise. `kernel` is an array file or a grey image of k, in y's own pixels."""

    takes_means = restores_peaks = True

    def __init__(self, kernel: Path) -> None:
        self.kernel = read_kernel(kernel)

    def undo(self, y: Tensor, solver: TiledSolver, page: Page | None) -> Solution:
        return _deconvolve(y, self.kernel, solver, _noise_of_saving(page))


@dataclass(frozen=True)
class BlindDeblur(Damage):
    """y = k ∗ x + noise, with one unknown k for the whole image, of up to `kernel_size` a side."""

    takes_means = restores_peaks = True

    kernel_size: int | None = None

    def __post_init__(self) -> None:
        if self.kernel_size not in (None, *range(3, LARGEST_BLIND_KERNEL + 1, 2)):
            raise InputError(f"--kernel_size must be odd, from 3 to {LARGEST_BLIND_KERNEL}")

    def operator(self, y: Tensor) -> Operator:
        return operators.blind_blur(self.kernel_size or KERNEL_SIZE)

    def undo(self, y: Tensor, solver: TiledSolver, page: Page | None) -> Solution:
        size = self.kernel_size or LARGEST_BLIND_KERNEL
        kernel = trimmed(photograph_kernel(y[0], solver.prior, size))
        if kernel.numel() == 1:
            return replace(solver.conclude(solver.as_certain(y.clone())), alpha=kernel[None])
        least_noise = max(KERNEL_NOISE, _noise_of_saving(page))
        return replace(_deconvolve(y, kernel, solver, least_noise), alpha=kernel[None])


def _deconvolve(y: Tensor, kernel: Tensor, solver: TiledSolver, least_noise: float) -> Solution:
    """Each tile is solved with the unseen rim that was blurred into it, which is then cut off."""
    blur, (down, across) = operators.blur(kernel, "valid"), (side // 2 for side in kernel.shape)

    def restore(tile: Tensor) -> Tensor:
        _, channels, height, width = tile.shape
        x = solver.solve(tile, blur, (channels, height + 2 * down, width + 2 * across), least_noise)
        return x[..., down : down + height, across : across + width]

    return solver.each_tile(restore, y, margin=MARGIN + max(down, across))


def _noise_of_saving(page: Page | None) -> float:
    """JPEG's error is not white, so the estimate of white noise misses it."""
    if not (page and page.compression):
        return ROUNDING_NOISE
    return JPEG_NOISE * math.sqrt(page.compression.steps[0, :3, :3].mean())


class Dejpeg(Damage):
    """y = x, with the DCT of its blocks rounded to the steps in the file's own tables."""

    def objection_to(self, prior: Prior) -> str:
        return "does not know what JPEG does; use --prior photo" if prior.image_shape else ""

    def undo(self, y: Tensor, solver: TiledSolver, page: Page | None) -> Solution:
        if not (page and page.compression):
            raise InputError(
                "dejpeg needs the tables of a JPEG file in grey or YCbCr; for a copy, try denoise"
            )
        steps, subsampling, reversed_axes = page.compression
        operator = operators.Jpeg(torch.tensor(steps).expand(3, -1, -1), subsampling)
        # Mirrored so that the blocks start at the top left, as they did before any EXIF rotation.
        axes = [2 + axis for axis in reversed_axes]
        solution = solver(y.flip(axes), operator, multiple=BLOCK * math.lcm(*subsampling))
        deviation = None if solution.deviation is None else solution.deviation.flip(axes)
        return replace(solution, x=solution.x.flip(axes), deviation=deviation)


class Colorize(Damage):
    """y = wᵀx, (B, 1, H, W), with luma's weights w."""

    adds_colour = True

    def operator(self, y: Tensor) -> Operator:
        return operators.grey()

    def objection_to(self, prior: Prior) -> str:
        if prior.image_shape and prior.image_shape[0] == 3:
            return ""
        return (
            "cannot colorize, which takes a colour prior for one kind of image: "
            "--prior celeba-dcgan for a face, or one that train-generator makes of your own"
        )


@dataclass(frozen=True)
class Dequantize(Damage):
    """y = Q(x), where Q rounds to `levels` even values from 0 to 1. With 0, each image's own."""

    levels: int = 0
    found: bool = False

    def for_image(self, y: Tensor) -> Damage:
        """With the fewest levels that y's values lie on, to within one step of 8 bits."""
        if self.levels:
            return self
        values = y.clamp(0, 1).mul_(255).round_().byte().flatten().bincount().nonzero()[:, 0] / 255
        for levels in range(2, MOST_LEVELS + 1):
            steps = values * (levels - 1)
            if (steps - steps.round()).abs().max() <= 1.01 * (levels - 1) / 255:
                return Dequantize(levels, found=True)
        raise InputError("its values lie on no even levels from black to white; give --levels")

    def operator(self, y: Tensor) -> Operator:
        return operators.Quantise(self.levels)

    def undo(self, y: Tensor, solver: TiledSolver, page: Page | None) -> Solution:
        if self.found and _is_drawing(y, self.levels):
            raise InputError(
                "it may be a drawing, which this would blur; "
                f"if it was a photograph, give --levels {self.levels}"
            )
        return solver(y, self.operator(y), side=SIDE // 2)  # `auto` runs several chains.


def _is_drawing(y: Tensor, levels: int) -> bool:
    """A rounded photograph mostly steps to the next level. With two levels, so does a drawing."""
    changes = y.diff().abs_()
    jumps = (changes > max(SHARP_EDGE, 1.5 / (levels - 1))).count_nonzero()
    return levels == 2 or bool(jumps > changes.count_nonzero() / 4)


@dataclass(frozen=True)
class Separate(Damage):
    """y = a x₁ + b x₂ + noise, and the result is (B, 2, C, H, W).

    Attributes:
        weights: a and b. By default, they are estimated.
        second_prior: The name or file of x₂'s prior. By default, it is that of x₁.
    """

    weights: list[float] | None = None
    second_prior: str | None = None

    def operator(self, y: Tensor) -> Operator:
        if self.weights is None:
            return operators.blind_mixture()
        return operators.mixture(torch.tensor(self.weights))

    def objection_to(self, prior: Prior) -> str:
        if prior.image_shape:
            return ""
        return (
            "cannot separate, which takes a prior for one kind of image: --prior mnist-fc for "
            "digits, celeba-dcgan for a face, or one that train-generator makes of your own"
        )

    def full_prior(self, prior: Prior) -> Prior:
        second = load_prior(self.second_prior) if self.second_prior else prior
        if objection := self.objection_to(second):
            raise InputError(f"the second prior {self.second_prior} {objection}")
        return Product(prior, second)
