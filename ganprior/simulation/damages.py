"""Restoring a user's images, which may have any size.

Each kind of damage reads its options, makes its problem at the prior's size, and finishes the
solver's answer at full size. Damaged images y are (B, C, H, W), on about [0, 1] and on the CPU.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ganprior import operators
from ganprior.errors import InputError
from ganprior.files import arrays, images, masks
from ganprior.files.page import to_channels
from ganprior.operators import Operator
from ganprior.optim.conjugate_gradient import roughly_solve
from ganprior.posterior.saved_noise import noise_in, unclipped, whitened
from ganprior.priors import Prior, Product, load_prior
from ganprior.simulation.frame import Frame, Size, resize
from ganprior.simulation.sensing import LARGEST_MATRIX
from ganprior.simulation.simulation import Simulation, find_simulation
from ganprior.simulation.table import PROBLEMS, load_class
from ganprior.solution import Solution
from ganprior.solving import solve

# The ridge ρ caps the gain on noise at 1/(2√ρ), about 3.5. The steps of conjugate gradients are
# few, because each blurs the image at full size twice.
DECONVOLUTION_RIDGE, DECONVOLUTION_STEPS = 0.02, 8
# A kernel's longest side. A larger file is more likely a photograph given by mistake.
LARGEST_KERNEL = 255
# The most levels that are found unaided. With more, almost any 8-bit value lies beside a level.
MOST_LEVELS = 64


class Damage:
    """y = T(x) + noise, for a user's files. It is built from the options of `restore`.

    Attributes:
        missing: (H, W), True at the pixels whose values mean nothing.
        factor: How many times larger the result is, if the user has said.
        adds_colour: Whether y is read as grey, and the result has colour.
        matrix: A, if the files hold raw measurements, Ax, in place of images.
    """

    missing: np.ndarray | None = None
    factor: int | None = None
    adds_colour: bool = False
    matrix: operators.Matrix | None = None

    def operator(self, y: Tensor, frame: Frame) -> Operator:
        """T, on images as `frame.shrink` leaves them."""
        return operators.Identity()

    def restore(self, y: Tensor, prior: Prior, solver: str = "auto", seed: int = 0) -> Solution:
        """The solution, with x at full size and on the CPU."""
        side = prior.fixed_shape[-1]
        frame = Frame(self.restored_size((y.shape[2], y.shape[3]), side), side)
        solution = solve(*self.make_problem(y, frame), prior, solver, seed=seed)
        alpha = None if solution.alpha is None else solution.alpha.cpu()
        x = self.finish(frame.view(solution.x.cpu(), frame.size), y, frame, alpha)
        if y.shape[1] == 3:  # A grey image stays grey, though the prior has colour.
            grey = (y == y[:, :1]).flatten(1).all(1)
            x[grey] = x[grey].mean(-3, keepdim=True)
        # Scaling down averages noise away, so the solver's estimate would mislead.
        noise = solution.noise if max(y.shape[2:]) <= side else None
        return replace(solution, x=x.clamp(0, 1), alpha=alpha, noise=noise)

    def for_image(self, y: Tensor) -> Damage:
        """With whatever the options leave open read from one image. Equal damages share a batch."""
        return self

    def full_prior(self, prior: Prior) -> Prior:
        """The prior of all that is unknown, given that of one image."""
        return prior

    def restored_size(self, size: Size, side: int) -> Size:
        """For an input of `size`, and a prior of `side` × `side` pixels."""
        return size

    def make_problem(self, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
        """The measurements and the operator that the solver gets, on the prior's images."""
        small = frame.shrink(y)
        return small, frame.through(self.operator(small, frame), small)

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        """The result: x, with what y holds that is finer than the prior's pixels.

        Args:
            x: The solver's answer, scaled to full size.
            alpha: In a blind problem, the operator's estimated parameters, (B, ...).
        """
        return x + frame.detail(y)


def find_damage(problem: str, **options: Any) -> Damage:
    """The damage that `PROBLEMS` gives for a name. It reads the files that its options name."""
    kind = load_class(PROBLEMS[problem].damage)
    return kind(find_simulation(problem, **options)) if kind is AsSimulated else kind(**options)


@dataclass(frozen=True)
class AsSimulated(Damage):
    """y = T(x) + noise, with the T that a simulation gives its solver.

    T takes one image and keeps its shape. If the simulation draws T, one draw serves all files.
    """

    simulation: Simulation

    def operator(self, y: Tensor, frame: Frame) -> Operator:
        return self.simulation.blind_operator or self.simulation.operator(y[:1], [""], 0)


class RawMeasurements(Damage):
    """y = Ax + noise, (B, m). `matrix` is an array file of A, (m, C·H·W)."""

    matrix: operators.Matrix

    def __init__(self, matrix: Path) -> None:
        self.matrix = operators.Matrix(arrays.read_array(matrix, (2,), LARGEST_MATRIX))

    def restore(self, y: Tensor, prior: Prior, solver: str = "auto", seed: int = 0) -> Solution:
        return solve(y, self.matrix, prior, solver, seed=seed)


class Inpaint(Damage):
    """y = x, except in the hole that the image file `mask` marks. Known pixels are kept exactly."""

    def __init__(self, mask: Path) -> None:
        self.missing = masks.read_mask(mask)
        self.known = ~torch.from_numpy(self.missing)

    def make_problem(self, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
        # The mean of the known pixels alone, so that the hole's paint does not bleed into them.
        share = frame.place(self.known.float()[None, None])
        return frame.place(y * self.known) / share.clamp(min=0.5), operators.Mask(share > 0.5)

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        return y.where(self.known, x)


class Denoise(Damage):
    """y = x + noise. Saving the file may have clipped the noise, and JPEG may have thinned it."""

    def make_problem(self, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
        small, operator = super().make_problem(unclipped(y), frame)
        return whitened(small), operator

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        """Detail is kept where it stands out from the noise around it (Lee 1980)."""
        if frame.scale >= 1:
            return x
        y = unclipped(y)
        energy = avg_pool2d(
            (y - x).square().mean(1, keepdim=True), 5, 1, 2, count_include_pad=False
        )
        return x.lerp(y, (1 - noise_in(y).square() / (energy + 1e-12)).relu())


@dataclass(frozen=True)
class SuperResolve(Damage):
    """y = Dx + noise, where D takes the means of blocks, as the frame's view of x does anyway.

    Without a `factor`, images are enlarged to about the prior's size, and at least twice.
    """

    factor: int | None = None

    def restored_size(self, size: Size, side: int) -> Size:
        factor = self.factor or max(2, round(side / max(size)))
        return factor * size[0], factor * size[1]

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        for _ in range(3):  # Iterated back-projection, until the blocks' means are y.
            x = x + resize(y - resize(x, (y.shape[2], y.shape[3])), frame.size)
        return x


class Deblur(Damage):
    """y = k ∗ x + noise. `kernel` is an array file or a grey image of k, in y's own pixels."""

    def __init__(self, kernel: Path) -> None:
        if arrays.split_name(kernel)[0].suffix.lower() in arrays.SUFFIXES:
            taps = arrays.read_array(kernel, (2,), LARGEST_KERNEL**2)
        else:
            page = images.read_single_page(kernel, LARGEST_KERNEL**2)
            grey = to_channels(page.colours.astype(np.float32), 1) * page.opacity
            taps = torch.from_numpy(grey[..., 0])
        if max(taps.shape) > LARGEST_KERNEL or not 0 < taps.sum() < torch.inf:
            raise InputError(
                f"the kernel {kernel} needs a positive sum, and sides up to {LARGEST_KERNEL}"
            )
        # An even side gets a zero at its end, so that its centre is at side // 2.
        self.kernel = pad(taps / taps.sum(), (0, 1 - taps.shape[1] % 2, 0, 1 - taps.shape[0] % 2))

    def operator(self, y: Tensor, frame: Frame) -> Operator:
        return operators.blur(frame.shrink_kernel(self.kernel))

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        """x + Kᵀ(KKᵀ + ρI)⁻¹(y − Kx), where K is the blur: a Tikhonov deconvolution around x."""
        if frame.scale >= 1:
            return x
        blur = operators.blur(self.kernel)

        def regularised_gram(v: Tensor) -> Tensor:
            blurred = blur(blur.adjoint(v.view_as(y), y.shape[1:]))
            return blurred.flatten(1) + DECONVOLUTION_RIDGE * v

        weights = roughly_solve(regularised_gram, (y - blur(x)).flatten(1), DECONVOLUTION_STEPS)
        return x + blur.adjoint(weights.view_as(y), y.shape[1:])


class Colorize(Damage):
    """y = wᵀx, (B, 1, H, W), with luma's weights w. The result's grey is y."""

    adds_colour = True

    def operator(self, y: Tensor, frame: Frame) -> Operator:
        return operators.grey()

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        return x + (y - operators.grey()(x))


@dataclass(frozen=True)
class Dequantize(Damage):
    """y = Q(x), where Q rounds to `levels` even values from 0 to 1. With 0, each image's own."""

    levels: int = 0

    def for_image(self, y: Tensor) -> Damage:
        """With the fewest levels that y's values lie on, to within one step of 8 bits."""
        if self.levels:
            return self
        values = (255 * y.clamp(0, 1)).round().byte().flatten().bincount().nonzero()[:, 0] / 255
        for levels in range(2, MOST_LEVELS + 1):
            steps = values * (levels - 1)
            if (steps - steps.round()).abs().max() <= 1.01 * (levels - 1) / 255:
                return Dequantize(levels)
        raise InputError("its values lie on no even levels from black to white; give --levels")

    def operator(self, y: Tensor, frame: Frame) -> Operator:
        return operators.Quantise(self.levels)

    def make_problem(self, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
        if frame.scale > 1:  # Repeated pixels would say that the image is blocky.
            return super().make_problem(y, frame)
        return frame.sample(y), self.operator(y, frame)  # A mean of levels would be no level.

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        return self.operator(y, frame).keep_known(x.clamp(0, 1), y)


@dataclass(frozen=True)
class Separate(Damage):
    """y = a x₁ + b x₂ + noise, and the result is (B, 2, C, H, W).

    Attributes:
        weights: a and b. By default, they are estimated.
        second_prior: The name or file of x₂'s prior. By default, it is that of x₁.
    """

    weights: list[float] | None = None
    second_prior: str | None = None

    def full_prior(self, prior: Prior) -> Prior:
        return Product(prior, load_prior(self.second_prior) if self.second_prior else prior)

    def operator(self, y: Tensor, frame: Frame) -> Operator:
        if self.weights is None:
            return operators.blind_mixture()
        return operators.mixture(torch.tensor(self.weights))

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        """y's detail is shared out as the smallest change to x₁ and x₂ that explains it."""
        weights = torch.tensor([self.weights]) if alpha is None else alpha
        shares = weights / (weights.square().sum(1, keepdim=True) + 1e-12)
        return x + shares[..., None, None, None] * frame.detail(y)[:, None]
