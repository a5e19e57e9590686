"""Total variation, diffusion, blending, sparse deviations and the deep image prior."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
import scipy.sparse.linalg
import torch
from skimage.restoration import denoise_tv_chambolle

from ganprior import simulate, solve
from ganprior.operators import Identity, Mask
from lightning_modules.evaluation.metrics import psnr


@pytest.mark.parametrize("lam", [0.05, 0.4])
def test_tv_matches_scikit_image(lam, colour_prior, random):
    y = torch.rand(2, *colour_prior.image_shape, generator=random)
    expected = [
        denoise_tv_chambolle(image, lam / 2, 1e-12, 5000, channel_axis=0)
        for image in y.double().numpy()
    ]
    np.testing.assert_allclose(
        solve(y, Identity(), colour_prior, "tv", lam=lam).x, expected, atol=1e-2
    )


@pytest.mark.parametrize("mask", ["centre", "half", "random"])
def test_harmonic_matches_scipys_sparse_solve(mask, prior, digits):
    y, operator = simulate("inpaint", digits[:1], mask=mask, noise=0)
    line = scipy.sparse.diags([-1.0, 1.0], [0, 1], (27, 28))
    laplacian = scipy.sparse.kronsum(line.T @ line, line.T @ line).tocsr()
    hole, expected = ~operator.known.flatten().numpy(), y.flatten().double().numpy()
    expected[hole] = scipy.sparse.linalg.spsolve(
        laplacian[hole][:, hole], -laplacian[hole] @ expected
    )
    np.testing.assert_allclose(
        solve(y, operator, prior, "harmonic").x.flatten(), expected, atol=2e-3
    )


def test_yeh_keeps_the_generators_gradients_and_meets_the_known_pixels(colour_prior, random):
    x = 0.4 + 0.2 * torch.rand(1, *colour_prior.image_shape, generator=random)
    y, mask = simulate("inpaint", x, noise=0)
    solution = solve(y, mask, colour_prior, "yeh")
    change = (solution.x - colour_prior(solution.z))[0]
    inside = torch.tensor(np.array([scipy.ndimage.laplace(plane) for plane in change]))
    hole = ~mask.known[0, 0]
    assert inside[:, hole].abs().max() < 1e-3 < change[:, hole].abs().max()
    assert torch.equal(solution.x[..., ~hole], x[..., ~hole])


@pytest.mark.slow
def test_sparse_gen_recovers_a_planted_digit_with_spots(prior, random, assert_recovered):
    x = prior(torch.randn(20, prior.latent_dim, generator=random))
    x[..., 1, 2:26:3] = 1
    y, operator = simulate("sensing", x, m=200, noise=0)
    assert psnr(solve(y, operator, prior, "map").x, x).max() < 21
    assert_recovered(solve(y, operator, prior, "sparse-gen").x, x, 24, 31.5)


@pytest.mark.slow
def test_the_deep_image_prior_fills_in_and_each_image_has_its_own_network(prior, digits):
    mask = Mask((torch.arange(28) + torch.arange(28)[:, None]) % 2)
    y = mask(digits[:2])
    together, alone = (solve(part, mask, prior, "dip").x for part in (y, y[1:]))
    assert psnr(together, digits[:2]).min() > 22
    assert psnr(together[1:], alone) > 30
