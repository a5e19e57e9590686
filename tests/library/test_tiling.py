import math

import pytest
import torch
from torch.nn.functional import avg_pool2d, interpolate

from ganprior.priors.denoiser import LocalDenoiser
from ganprior.runtime.tiling import in_tiles, windows


@pytest.mark.parametrize("size", [(5, 7), (81, 300), (203, 161)])
@pytest.mark.parametrize("factor", [1, 3])
def test_a_filter_within_half_the_margin_is_exact(size, factor, random):
    def compute(x):
        return interpolate(avg_pool2d(x, 9, 1, 4), scale_factor=factor)

    x, shares = torch.rand(2, 3, *size, generator=random), []
    tiled = in_tiles(lambda window: compute(x[..., *window]), size, 64, 8, progress=shares.append)
    torch.testing.assert_close(tiled, compute(x))
    assert sum(shares) == pytest.approx(1) and len(shares) == len(windows(size, 64, 8))


def test_tiles_that_disagree_are_cross_faded():
    levels = iter([0.0, 1.0])
    x = in_tiles(lambda window: torch.full((1, 200), next(levels))[:, window[1]], (1, 200), 100)
    assert (x[0, 0], x[0, -1]) == (0, 1) and x.diff().abs().max() == pytest.approx(1 / 24, 1e-4)


@pytest.mark.parametrize("size", [(4000, 6000), (1073, 1073), (10_240, 11_264), (3, 50_000)])
def test_margins_add_under_a_sixth(size):
    areas = [math.prod(span.stop - span.start for span in window) for window in windows(size)]
    assert sum(areas) < 1.16 * math.prod(size) and max(areas) < 700**2


def test_tiles_start_at_the_multiple():
    tiles = windows((1001, 777), 150, multiple=16)
    assert {span.start % 16 for window in tiles for span in window} == {0}


def test_the_denoiser_sees_a_long_image_in_tiles(random):
    denoiser, seen = LocalDenoiser(4).requires_grad_(False), []
    denoiser.network.head.weight.normal_(0, 0.1, generator=random)
    denoiser.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[-1]))
    x, sigma = torch.rand(1, 3, 16, 2000, generator=random), torch.tensor([0.1])
    tiled = denoiser(x, sigma)
    assert seen == [520, 552, 544, 528]
    assert (tiled[..., :1200] - denoiser(x[..., :1200], sigma))[..., :1100].abs().max() < 0.1 / 255
