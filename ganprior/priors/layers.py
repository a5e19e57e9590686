"""Small layers that the networks share."""

from torch import Tensor, nn


class Centre(nn.Module):
    """[0, 1] → [−1, 1]."""

    def forward(self, x: Tensor) -> Tensor:
        return 2 * x - 1


class Crop(nn.Module):
    """The central `size` × `size` pixels."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        start = (x.shape[-1] - self.size) // 2
        kept = slice(start, start + self.size)
        return x if x.shape[-1] == self.size else x[..., kept, kept]


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch = branch
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)
