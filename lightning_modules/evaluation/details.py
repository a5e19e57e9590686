"""What a report shows of the test images: small ones whole, and one detail of a photograph."""

from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from lightning_modules.data.whole import Photographs
from lightning_modules.evaluation.images import TestSet

PICTURED_IMAGES, PICTURED_PHOTOGRAPHS = 8, 3
# A detail's side, and its enlargement, at which six of them fit side by side on a page.
DETAIL, ZOOM = 64, 3


def pictured_count(test: TestSet) -> int:
    return PICTURED_PHOTOGRAPHS if isinstance(test, Photographs) else PICTURED_IMAGES


def pictures_of(x: Tensor, truth: Tensor, test: TestSet, rows: slice) -> Tensor:
    """Of the batch at `rows`, if it is among the first. All of a test set's have one shape."""
    first = details_of(x, truth, test)[: max(0, pictured_count(test) - rows.start)]
    return enlarged(first.clone(), test)


def details_of(x: Tensor, truth: Tensor, test: TestSet) -> Tensor:
    """What is shown of a batch, on the CPU. It is `enlarged` later, so that it is small on disk."""
    if isinstance(test, Photographs):
        top, left = _corner(truth)
        x = _on_white(x[..., top : top + DETAIL, left : left + DETAIL], DETAIL)
    return x.cpu()


def enlarged(details: Tensor, test: TestSet) -> Tensor:
    return interpolate(details, scale_factor=ZOOM) if isinstance(test, Photographs) else details


def overview(truth: Tensor) -> Tensor:
    """A photograph, (1, C, H, W), at the size of its enlarged detail, which a red frame marks."""
    side, (height, width) = DETAIL * ZOOM, truth.shape[2:]
    scale = side / max(height, width)
    size = max(1, round(scale * height)), max(1, round(scale * width))
    small = interpolate(truth, size, mode="bilinear", antialias=True).repeat(1, 3, 1, 1)[:, :3]
    (top, left), length = (int(scale * each) for each in _corner(truth)), max(3, scale * DETAIL)
    frame = small[..., top : top + round(length), left : left + round(length)]
    red = small.new_tensor([1, 0, 0])[:, None, None]
    frame[..., [0, -1], :] = frame[..., [0, -1]] = red
    return _on_white(small, side).cpu()


def _corner(truth: Tensor) -> tuple[int, int]:
    """Of the square with the strongest edges, where solvers differ most."""
    # At a quarter of the size, so that outlines count for more than grain.
    coarse = avg_pool2d(truth.cpu().mean(1), 4, ceil_mode=True)
    if min(coarse.shape[1:]) <= DETAIL // 4:
        return 0, 0
    edges = coarse.diff(dim=1)[:, :, 1:].square() + coarse.diff(dim=2)[:, 1:].square()
    energy = avg_pool2d(edges, DETAIL // 4, 1)[0]
    down, across = divmod(int(energy.argmax()), energy.shape[1])
    return 4 * down, 4 * across


def _on_white(x: Tensor, side: int) -> Tensor:
    margins = 0, side - x.shape[3], 0, side - x.shape[2]
    return pad(x.expand(-1, 3, -1, -1), margins, value=1)
