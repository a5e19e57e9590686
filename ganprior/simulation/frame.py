"""How an image of any size lies in the prior's square: scaled to fit, in its own proportions."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from ganprior.operators import LinearParametric, Operator

Size = tuple[int, int]


@dataclass(frozen=True)
class Frame:
    """The restored image has `size`, (H, W), and the prior's images have `side` × `side` pixels."""

    size: Size
    side: int

    @property
    def scale(self) -> float:
        """The prior's pixels for each of the image's, along a side."""
        return self.side / max(self.size)

    @property
    def window(self) -> Size:
        """The part of the square that the image covers. The margins are left to the prior."""
        height, width = (max(1, round(self.scale * length)) for length in self.size)
        return height, width

    def shrink(self, y: Tensor) -> Tensor:
        """A measured image, with no more pixels than the window has."""
        return resize(y, self.window) if max(y.shape[-2:]) > self.side else y

    def detail(self, y: Tensor) -> Tensor:
        """What `shrink` loses of y: all that is finer than the prior's pixels."""
        return y - resize(self.shrink(y), self.size)

    def shrink_kernel(self, kernel: Tensor) -> Tensor:
        """A blur kernel with odd sides, from the image's own pixels to those of `shrink`."""
        if self.scale >= 1:
            return kernel
        down, across = map(self._coarser_taps, kernel.shape)
        return down @ kernel @ across.T

    def place(self, image: Tensor) -> Tensor:
        """An image in the square, with zeros in the margins."""
        top, left = self._corner
        bottom, right = self.side - top - self.window[0], self.side - left - self.window[1]
        return pad(resize(image, self.window), (left, right, top, bottom))

    def sample(self, image: Tensor) -> Tensor:
        """An image's own pixels in the square, with its mirror images in the margins."""
        image = interpolate(image, self.window, mode="nearest-exact")
        for axis, start, length in zip((2, 3), self._corner, self.window, strict=True):
            places = (torch.arange(self.side) - start) % (2 * length)
            image = image.index_select(axis, places.minimum(2 * length - 1 - places))
        return image

    def view(self, x: Tensor, size: Size) -> Tensor:
        """The window of the prior's images, at another size."""
        (top, left), (height, width) = self._corner, self.window
        return resize(x[..., top : top + height, left : left + width], size)

    def through(self, operator: Operator, y: Tensor) -> Operator:
        """An operator on images of y's size, as one on the prior's images."""
        size = y.shape[-2], y.shape[-1]
        if size == (self.side, self.side):
            return operator
        if not isinstance(operator, LinearParametric):
            return Framed(operator, self, size)
        return replace(
            operator,
            function=lambda x, alpha: operator.function(self.view(x, size), alpha),
            fast_columns=lambda x: operator.columns(self.view(x, size)),
        )

    def _coarser_taps(self, length: int) -> Tensor:
        """(coarse length, length): each tap is shared between the two coarse taps beside it."""
        offsets = self.scale * (torch.arange(length) - length // 2)
        radius = int(offsets.max().ceil())
        return (1 - (offsets - torch.arange(-radius, radius + 1)[:, None]).abs()).relu()

    @property
    def _corner(self) -> Size:
        """The window's top and left."""
        return (self.side - self.window[0]) // 2, (self.side - self.window[1]) // 2


@dataclass(frozen=True, eq=False)
class Framed(Operator):
    """y = T(Vx), where V is the frame's view at `size`. Any rounding in T counts as noise."""

    inner: Operator
    frame: Frame
    size: Size

    def __call__(self, x: Tensor) -> Tensor:
        return self.inner.smooth(self.frame.view(x, self.size))


def resize(x: Tensor, size: Size) -> Tensor:
    """Over the last two axes: by averaging to a smaller size, and bicubically to a larger one."""
    if x.shape[-2:] == size:
        return x
    planes = x.flatten(0, -4)
    if size[0] > x.shape[-2] or size[1] > x.shape[-1]:
        resized = interpolate(planes, size, mode="bicubic")
    elif x.shape[-2] % size[0] == x.shape[-1] % size[1] == 0:
        resized = interpolate(planes, size, mode="area")
    else:
        resized = interpolate(planes, size, mode="bilinear", antialias=True)
    return resized.unflatten(0, x.shape[:-3])
