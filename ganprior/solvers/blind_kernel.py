"""A photograph's blur kernel, from the photograph alone.

    min over x and k of  ‖k ∗ x − y‖² + λ‖∇x‖₀ + γ‖k‖²,

by turns in x and k, from coarse to fine (Xu, Zheng and Jia 2013; Pan et al. 2014). The count of
edges makes x a cartoon with sharp edges, and k is what blurs those into y's.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq
from torch.nn.functional import avg_pool2d, interpolate, pad

from ganprior.optim.conjugate_gradient import roughly_solve

# The side of the part that is studied.
CROP = 384
# A smaller image has too few edges: at a side of 96, results were often worse than their inputs.
SMALLEST_IMAGE = 192
# An image is sharp if its steepest edges climb this share of four pixels' rise in one, in every
# direction. Sharp validation photographs are above 0.5, and blurred ones below 0.4 unless noisy.
SHARP, STEEPEST_PIXELS = 0.45, 100
DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)
# As in Pan et al.: turns at each scale, the ratio of scales, and the share of the largest tap below
# which a tap is noise.
TURNS, SCALE_STEP, FAINT_TAP = 5, 2**0.5, 0.05


class Weights(NamedTuple):
    """For an image whose strongest edges rise by 1. λ falls from its first value to its last."""

    first_edge_cost: float
    last_edge_cost: float
    ridge: float


# On 32 blurred validation photographs, one alone lost up to 7 dB, but they seldom failed together.
ATTEMPTS = Weights(0.01, 0.0025, 25), Weights(0.0095, 0.0012, 24), Weights(0.02, 0.0006, 25)
# Their mean is refused if any strays from it by this share of its effect. That caught the losses.
MOST_DISAGREEMENT = 0.25
# So is a kernel whose Wiener filter puts this share of its change beyond the image's darkest and
# brightest. Useful kernels stay below 0.17, and one that mistook stripes for blur reached 0.34.
MOST_OVERSHOOT, TRIAL_RIDGE = 0.2, 0.01


def kernel_from_edges(y: Tensor, size: int) -> Tensor:
    """k, (size, size), for y, (C, H, W). It is a single tap if y is sharp or k unsure."""
    grey, none = detailed_crop(y, CROP).mean(0), _single_tap(size)
    if min(grey.shape) < SMALLEST_IMAGE:
        return none
    if (_steepest(grey, 1) >= SHARP * _steepest(grey, 4)).all():
        return none
    grey = grey / _steepest(grey, 8).max()
    kernels = [_coarse_to_fine(grey, size, weights) for weights in ATTEMPTS]
    mean = torch.stack(kernels).mean(0)
    return mean if _is_sound(mean, kernels, grey) else none


def _single_tap(side: int) -> Tensor:
    return pad(torch.ones(1, 1), [side // 2] * 4)


def _is_sound(kernel: Tensor, attempts: list[Tensor], grey: Tensor) -> bool:
    """Whether the attempts agree with their mean, and undoing that keeps the image in its range."""
    y, _ = _periodic(grey, len(kernel))
    spectrum = rfft2(y)
    blur, *others = (_spectrum(k, y.shape) for k in (kernel, *attempts))
    disagreement = max(((other - blur) * spectrum).norm() for other in others)
    wiener = blur.conj() / (blur.abs().square() + TRIAL_RIDGE * _roughness(y.shape))
    rim = len(kernel) // 2
    inner = slice(rim, len(grey) - rim), slice(rim, grey.shape[1] - rim)
    x = irfft2(wiener * spectrum, y.shape)[inner]
    overshoot = (x - x.clamp(grey.min(), grey.max())).norm()
    return bool(
        disagreement < MOST_DISAGREEMENT * ((1 - blur) * spectrum).norm()
        and overshoot < MOST_OVERSHOOT * (x - grey[inner]).norm()
    )


def _steepest(grey: Tensor, distance: int) -> Tensor:
    """In four directions, the mean of the largest differences between pixels so far apart."""
    shifts = ((distance * down, distance * across) for down, across in DIRECTIONS)
    inner = (slice(distance, -distance),) * 2
    steps = torch.stack([(grey.roll(shift, (0, 1)) - grey)[inner].flatten() for shift in shifts])
    return steps.abs().topk(min(STEEPEST_PIXELS, steps.shape[1] // 20)).values.mean(1)


def trimmed(kernel: Tensor) -> Tensor:
    """Without its rim of zeros."""
    middle = len(kernel) // 2
    down, across = (kernel.nonzero() - middle).abs().amax(0).tolist()
    return kernel[middle - down : middle + down + 1, middle - across : middle + across + 1]


def detailed_crop(y: Tensor, largest: int) -> Tensor:
    """The part with the strongest edges, judged on means of blocks, which blur and noise spare."""
    block, grey = 8, y.mean(0)
    if min(grey.shape) < 2 * block:
        return y
    coarse = avg_pool2d(grey[None], block)
    edges = _gradient(coarse[0]).abs()[:, :-1, :-1].sum(0)
    size = [min(largest // block, side) for side in edges.shape]
    scores = avg_pool2d(edges[None], size, stride=1)[0]
    top, left = (block * place for place in divmod(int(scores.argmax()), scores.shape[1]))
    return y[:, top : top + largest, left : left + largest]


def _coarse_to_fine(grey: Tensor, largest: int, weights: Weights) -> Tensor:
    coarsest = max(0, round(math.log(largest / 5, SCALE_STEP)))  # There, the kernel is about 5 × 5.
    kernel = torch.ones(1, 1)
    first, last, ridge = weights
    costs = iter(np.geomspace(first, last, TURNS * (coarsest + 1)))
    for level in range(coarsest, -1, -1):
        scale = SCALE_STEP**-level
        size, side = [round(scale * each) for each in grey.shape], math.ceil(scale * largest) | 1
        y = interpolate(grey[None, None], size, mode="bilinear", antialias=True)[0, 0]
        kernel = _resampled(kernel, side, SCALE_STEP)
        periodic, seen = _periodic(y, side)
        for turn in range(TURNS):
            cartoon = _cartoon(periodic, kernel, float(next(costs)))
            kernel = _fit_kernel(_gradient(cartoon) * seen, _gradient(periodic) * seen, side, ridge)
            if turn == TURNS - 2:  # Centred again, with one turn left to undo the smoothing.
                kernel = _resampled(kernel, side, 1)
    return kernel


def _cartoon(y: Tensor, kernel: Tensor, cost: float) -> Tensor:
    """argmin ‖k ∗ x − y‖² + cost·‖∇x‖₀, by half-quadratic splitting."""
    blur = _spectrum(kernel, y.shape)
    data, gain = blur.conj() * rfft2(y), blur.abs().square()
    x, weight, roughness = y, 2 * cost, _roughness(y.shape)
    while weight < 100:  # By then, x's gradients are the kept edges.
        edges = _gradient(x)
        edges *= edges.square().sum(0) > cost / weight
        pull = (edges[0].roll(1, 0) + edges[1].roll(1, 1)) - edges.sum(0)
        x = irfft2((data + weight * rfft2(pull)) / (gain + weight * roughness), y.shape)
        weight *= 2.5
    return x


def _fit_kernel(sharp: Tensor, blurred: Tensor, side: int, ridge: float) -> Tensor:
    """argmin ‖k ∗ ∇x − ∇y‖² + γ‖k‖², without its faint and negative taps."""
    size, edges = sharp.shape[1:], rfft2(sharp)

    def near_zero(spectrum: Tensor, radius: int) -> Tensor:
        return irfft2(spectrum, size).roll((radius, radius), (0, 1))[
            : 2 * radius + 1, : 2 * radius + 1
        ]

    correlation = near_zero(edges.abs().square().sum(0), side - 1)
    target = near_zero((edges.conj() * rfft2(blurred)).sum(0), side // 2)
    gram = _spectrum(correlation, correlation.shape)

    def times(k: Tensor) -> Tensor:
        product = irfft2(gram * rfft2(k.view(side, side), correlation.shape), correlation.shape)
        return product[:side, :side].reshape(1, -1) + ridge * k

    kernel = roughly_solve(times, target.reshape(1, -1), 20).view(side, side)
    kernel = kernel * (kernel > FAINT_TAP * kernel.max())
    if not kernel.sum() > 0:  # There are no edges.
        return _single_tap(side)
    kernel = _without_specks(kernel / kernel.sum())
    return kernel / kernel.sum()


def _without_specks(kernel: Tensor) -> Tensor:
    """A camera's path is connected, so a light island of taps is noise."""
    from scipy.ndimage import label  # Here, since it is slow to import.

    islands = torch.from_numpy(label(kernel.numpy(), torch.ones(3, 3))[0]).long()
    weights = islands.flatten().bincount(kernel.flatten())
    return kernel * (weights >= weights.max().clamp(max=0.1))[islands]


def _resampled(kernel: Tensor, side: int, scale: float) -> Tensor:
    """Enlarged by `scale` about its centre of mass, which goes to the middle of side² taps."""
    offsets, places = (torch.arange(side) - side // 2) / scale, torch.arange(len(kernel)) * 1.0
    down, across = (
        (1 - (offsets[:, None] + kernel.sum(axis) @ places - places).abs()).relu()
        for axis in (1, 0)
    )
    kernel = down @ kernel @ across.T
    return kernel / kernel.sum()


def _periodic(y: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """y, with a smooth ramp from each border to the opposite one, and where its edges are real."""
    from scipy.fft import next_fast_len

    seen = torch.ones(len(y) - 1, y.shape[1] - 1)
    for _ in range(2):
        extra = next_fast_len(len(y) + side, real=True) - len(y)
        y = torch.cat([y, y[-1].lerp(y[0], torch.linspace(0, 1, extra)[:, None])]).T
    return y.contiguous(), pad(seen, (0, y.shape[1] - seen.shape[1], 0, len(y) - len(seen)))


def _gradient(x: Tensor) -> Tensor:
    return torch.stack([x.roll(-1, 0) - x, x.roll(-1, 1) - x])


def roughness_at(down: Tensor, across: Tensor) -> Tensor:
    """The spectrum of ∇ᵀ∇, on the grid of these frequencies."""
    return 4 * ((math.pi * down[:, None]).sin().square() + (math.pi * across).sin().square())


def _roughness(size: torch.Size) -> Tensor:
    return roughness_at(fftfreq(size[0]), rfftfreq(size[1]))


def _spectrum(kernel: Tensor, size: torch.Size) -> Tensor:
    """Of a kernel that is centred on the origin of a periodic image."""
    radius = len(kernel) // 2
    padded = pad(kernel, (0, size[1] - len(kernel), 0, size[0] - len(kernel)))
    return rfft2(padded.roll((-radius, -radius), (0, 1)))
