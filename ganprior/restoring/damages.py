"""The kinds of damage. Each poses its problem at the prior's size, and finishes at full size."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ganprior import operators
from ganprior.operators import Operator
from ganprior.posterior.saved_noise import noise_in, unclipped, whitened
from ganprior.restoring.frame import Frame, Size, resize
from ganprior.search.conjugate_gradient import roughly_solve

DECONVOLUTION_RIDGE = 0.02
DECONVOLUTION_STEPS = 8


class Damage(ABC):
    """Its fields are the problem's options."""

    def restored_size(self, size: Size, side: int) -> Size:
        return size

    @abstractmethod
    def operator(self, frame: Frame) -> Operator:
        """On images as `frame.shrink` leaves them."""

    def pose(self, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
        small = frame.shrink(y)
        return small, frame.through(self.operator(frame), small)

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        """x, the answer at full size, with what y holds that is finer than the prior's pixels."""
        return x + _detail(y, frame)


@dataclass(frozen=True, eq=False)
class Inpaint(Damage):
    """`mask` is (H, W), and True where pixels are missing."""

    mask: Tensor

    def operator(self, frame: Frame) -> Operator:
        return operators.Mask(self._known_share(frame) > 0.5)

    def pose(self, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
        # The mean of the known pixels alone, so that the hole's paint does not bleed into them.
        means = frame.place(y * ~self.mask) / self._known_share(frame).clamp(min=0.5)
        return means, self.operator(frame)

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        return x.where(self.mask, y)

    def _known_share(self, frame: Frame) -> Tensor:
        return frame.place((~self.mask).float()[None, None])


@dataclass(frozen=True)
class Denoise(Damage):
    def operator(self, frame: Frame) -> Operator:
        return operators.Identity()

    def pose(self, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
        small, operator = super().pose(unclipped(y), frame)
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
    """Without a `factor`, images are enlarged to about the prior's size, and at least twice."""

    factor: int | None = None

    def restored_size(self, size: Size, side: int) -> Size:
        factor = self.factor or max(2, round(side / max(size)))
        return factor * size[0], factor * size[1]

    def operator(self, frame: Frame) -> Operator:
        return operators.Identity()  # The frame's view does the averaging.

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        for _ in range(3):  # Iterated back-projection, until the blocks' means are y.
            x = x + resize(y - resize(x, (y.shape[2], y.shape[3])), frame.size)
        return x


@dataclass(frozen=True, eq=False)
class Deblur(Damage):
    """`kernel` is in the image's own pixels, with odd sides."""

    kernel: Tensor

    def operator(self, frame: Frame) -> Operator:
        if frame.scale >= 1:
            return operators.blur(self.kernel)
        # Each tap is shared between the two coarse taps beside it, down and then across.
        down, across = (_coarser_taps(length, frame.scale) for length in self.kernel.shape)
        return operators.blur(down @ self.kernel @ across.T)

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        if frame.scale >= 1:
            return x
        blur = operators.blur(self.kernel)

        def times(v: Tensor) -> Tensor:
            blurred = blur(blur.adjoint(v.view_as(y), y.shape[1:]))
            return blurred.flatten(1) + DECONVOLUTION_RIDGE * v

        weights = roughly_solve(times, (y - blur(x)).flatten(1), DECONVOLUTION_STEPS)
        return x + blur.adjoint(weights.view_as(y), y.shape[1:])


@dataclass(frozen=True)
class BlindDeblur(Damage):
    def operator(self, frame: Frame) -> Operator:
        return operators.blind_blur()


@dataclass(frozen=True)
class Colorize(Damage):
    def operator(self, frame: Frame) -> Operator:
        return operators.grey()

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        return x + (y - operators.grey()(x))


@dataclass(frozen=True)
class Dequantize(Damage):
    """`levels` are spread evenly from black to white."""

    levels: int

    def operator(self, frame: Frame) -> Operator:
        return operators.Quantise(self.levels)

    def pose(self, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
        if frame.scale > 1:  # Repeated pixels would say that the image is blocky.
            return super().pose(y, frame)
        return frame.sample(y), self.operator(frame)  # A mean of levels would be no level.

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        return self.operator(frame).keep_known(x.clamp(0, 1), y)


@dataclass(frozen=True)
class Separate(Damage):
    """Without `weights`, they are estimated."""

    weights: tuple[float, float] | None = None

    def operator(self, frame: Frame) -> Operator:
        if self.weights is None:
            return operators.blind_mixture()
        return operators.mixture(torch.tensor(self.weights))

    def finish(self, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
        weights = torch.tensor([self.weights]) if alpha is None else alpha
        shares = weights / (weights.square().sum(1, keepdim=True) + 1e-12)
        return x + shares[..., None, None, None] * _detail(y, frame)[:, None]


def _detail(y: Tensor, frame: Frame) -> Tensor:
    return y - resize(frame.shrink(y), frame.size)


def _coarser_taps(length: int, scale: float) -> Tensor:
    offsets = scale * (torch.arange(length) - length // 2)
    radius = int(offsets.max().ceil())
    return (1 - (offsets - torch.arange(-radius, radius + 1)[:, None]).abs()).relu()
