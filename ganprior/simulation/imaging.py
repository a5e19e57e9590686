"""Problems whose measurements are a damaged image. Most give y the shape of x, (B, C, H, W).

A blind problem hides the operator's parameters from the solver, which must estimate them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ganprior import operators
from ganprior.errors import require_positive, unknown_name
from ganprior.files.kernels import read_kernels
from ganprior.files.masks import read_mask
from ganprior.operators import Operator
from ganprior.simulation import overlays
from ganprior.simulation.simulation import Simulation, each_image, uniform

# The side of a motion blur. It is odd, to have a centre, and a quarter of a digit's side.
KERNEL_SIZE = 7
# Enough for the eight camera shakes of Levin et al. 2009.
LARGEST_BLIND_KERNEL = 31
OVERLAYS = {"scratches": overlays.scratches, "text": overlays.text}


@dataclass(frozen=True)
class Denoise(Simulation):
    """y = x + σε."""

    noise: float = 0.1

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return operators.Identity()


@dataclass(frozen=True)
class Inpaint(Simulation):
    """y = M ⊙ (x + σε), where M is 1 at known pixels and 0 at missing ones.

    Attributes:
        mask: What is missing: the `centre` quarter, the right `half`, a `random` 80% of each
            image's pixels, what `scratches` or `text` cover, or whatever an image file of this
            name marks.
    """

    mask: str = "centre"

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        height, width = x.shape[2:]
        known = torch.ones(height, width, dtype=torch.bool)
        if self.mask == "centre":
            known[height // 4 : height // 4 + height // 2, width // 4 : width // 4 + width // 2] = 0
        elif self.mask == "half":
            known[:, width // 2 :] = 0
        elif self.mask == "random":
            known = each_image(
                "mask", ids, seed, lambda g: torch.rand(1, height, width, generator=g) >= 0.8
            )
        elif self.mask in OVERLAYS:
            draw = partial(OVERLAYS[self.mask], height, width)
            known = ~each_image("mask", ids, seed, draw)[:, None]
        elif Path(self.mask).suffix:
            known = ~torch.from_numpy(read_mask(Path(self.mask)))
        else:
            raise unknown_name("mask", self.mask, ["centre", "half", "random", *OVERLAYS])
        return operators.Mask(known)


@dataclass(frozen=True)
class SuperResolve(Simulation):
    """y = Dx + σε, (B, C, H/factor, W/factor), where D shrinks by a `box` or `bicubic` filter."""

    factor: int = 4
    filter: str = "box"

    def crop(self, x: Tensor) -> Tensor:
        require_positive(factor=self.factor)
        height, width = (side - side % self.factor or side for side in x.shape[2:])
        return x[..., :height, :width]

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        if self.filter not in ("box", "bicubic"):
            raise unknown_name("filter", self.filter, ["box", "bicubic"])
        return operators.Downsample(self.factor, self.filter)


@dataclass(frozen=True)
class Dequantize(Simulation):
    """y = Q(x + σε), where Q rounds to `levels` values, spread evenly from 0 to 1."""

    levels: int = 3

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return operators.Quantise(self.levels)


@dataclass(frozen=True)
class Dejpeg(Simulation):
    """y = x + σε, saved as JPEG at libjpeg's `quality`, from 1 to 100, and decoded."""

    quality: int = 20

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return operators.Jpeg.of_quality(self.quality)

    def measure(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        noisy, operator = super().measure(x, ids, seed)
        return operator(noisy), operator


class MotionBlur(Simulation):
    """y = k ∗ x + σε, with a motion blur k of each image's own."""

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        paths = uniform("kernel", ids, seed, (0, 2 * torch.pi), (-2, 2))
        return operators.blur(torch.stack([_motion_kernel(*path) for path in paths]))


@dataclass(frozen=True)
class Deblur(MotionBlur):
    """y = k ∗ x + σε, with k known.

    Attributes:
        kernel: A file that holds k, or a folder of such files, of which each image draws one.
            Without it, k is a simulated motion.
    """

    kernel: str = ""

    def describe(self, chosen: Sequence[str]) -> dict[str, Any]:
        named = super().describe(chosen)
        if not self.kernel:
            del named["kernel"]
            named = {"noise": self.noise} | named
        return named

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        if not self.kernel:
            return super().operator(x, ids, seed)
        kernels = read_kernels(Path(self.kernel).expanduser())
        numbers = each_image(
            "kernel", ids, seed, lambda g: torch.randint(len(kernels), (), generator=g)
        )
        drawn = [kernels[number] for number in numbers]
        height, width = map(max, zip(*(k.shape for k in drawn), strict=True))
        margins = (((width - k.shape[1]) // 2, (height - len(k)) // 2) for k in drawn)
        centred = [pad(k, (a, a, b, b)) for k, (a, b) in zip(drawn, margins, strict=True)]
        return operators.blur(torch.stack(centred))


@dataclass(frozen=True)
class BlindDeblur(Deblur):
    """y = k ∗ x + σε, with k unknown. One from a file may be off centre, so scores allow a shift.

    Attributes:
        kernel_size: The side of the kernel that solvers look for. By default 7, or 31 with a file.
    """

    kernel_size: int = 0

    @property
    def blind_operator(self) -> Operator:  # type: ignore[override]
        size = self.kernel_size or (LARGEST_BLIND_KERNEL if self.kernel else KERNEL_SIZE)
        return replace(operators.blind_blur(size), off_centre=bool(self.kernel))


class Colorize(Simulation):
    """y = wᵀx + σε, (B, 1, H, W). Each image's w is drawn around luma's weights, and sums to 1."""

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        weights = uniform("colour", ids, seed, (0.2, 0.4), (0.45, 0.7), (0.05, 0.25))
        return operators.grey(weights / weights.sum(1, keepdim=True))


class BlindColorize(Colorize):
    """y = wᵀx + σε, with w unknown."""

    blind_operator = operators.blind_grey()


class Binarize(Simulation):
    """y = 1 where the grey of x, plus σε, passes t, and else 0. Each image's t is near ½."""

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return operators.Binarise(uniform("threshold", ids, seed, (0.4, 0.6)))


class BlindBinarize(Binarize):
    """The same y, with the threshold t unknown."""

    blind_operator = operators.BlindBinarise()


class Separate(Simulation):
    """y = 0.6 x₁ + 0.4 x₂ + σε, from pairs of images, (B, 2, C, H, W)."""

    is_mixture = True

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return operators.mixture(torch.tensor([0.6, 0.4]))


class BlindSeparate(Separate):
    """y = a x₁ + (1 − a) x₂ + σε, with an unknown a for each pair."""

    blind_operator = operators.blind_mixture()

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        first = uniform("mixture", ids, seed, (0.55, 0.75))
        return operators.mixture(torch.cat([first, 1 - first], 1))


class SeparateNonlinear(Separate):
    """y = a x₁ + b x₂ + c x₁ ⊙ x₂ + σε, with unknown a, b and c for each pair."""

    blind_operator = operators.blind_mixture(nonlinear=True)

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        return operators.mixture(
            uniform("mixture", ids, seed, (0.5, 0.6), (0.25, 0.35), (0.1, 0.3))
        )


def _motion_kernel(heading: Tensor, turn: Tensor) -> Tensor:
    """The trace of a camera that speeds up along an arc, with its centre of mass in the middle.

    Args:
        heading: The direction at the start, in radians.
        turn: How much that direction changes by the end.
    """
    time = torch.linspace(0, 1, 64)
    path = torch.view_as_real(torch.polar(0.3 + time, heading + turn * time)).cumsum(0)
    path = path - path.mean(0)
    radius = KERNEL_SIZE // 2
    offsets = (radius * path / path.abs().max())[..., None] - torch.arange(-radius, radius + 1)
    down, across = (1 - offsets.abs()).relu().unbind(1)  # Each point is shared by four taps.
    return down.T @ across / len(time)
