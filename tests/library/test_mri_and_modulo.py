import deepinv
import numpy as np
import pytest
import torch

from ganprior import InputError, simulate, solve
from ganprior.errors import NotApplicable
from ganprior.operators import Fourier, Matrix, Modulo
from lightning_modules.evaluation.metrics import psnr


@pytest.mark.parametrize("mask", ["lines", "radial"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (2, 28, 28), (2, 15, 21)])
def test_mri_matches_deepinv(mask, shape, random):
    x = torch.rand(3, *shape, generator=random)
    y, operator = simulate("mri", x, mask=mask, noise=0)
    known = operator.sampled.known.float()
    parts = x if shape[0] == 2 else torch.cat([x, torch.zeros_like(x)], 1)
    expected = deepinv.physics.MRI(mask=known).A(parts)
    torch.testing.assert_close(torch.cat([y.real, y.imag], 1), expected, atol=1e-5, rtol=0)
    assert known.mean() == pytest.approx(0.25, abs=0.03)
    assert known[0, 0, shape[1] // 2, shape[2] // 2] == 1


def test_zero_filling_is_the_inverse_transform(prior, digits):
    y, operator = simulate("mri", digits[:2])
    assert isinstance(operator, Fourier) and y.imag[..., 14].std() > 0
    shifted = np.fft.ifft2(np.fft.ifftshift(y, (2, 3)), norm="ortho")
    expected = np.fft.fftshift(shifted, (2, 3)).real.clip(0, 1)
    np.testing.assert_allclose(solve(y, operator, prior, "zero-filled").x, expected, atol=1e-5)
    with pytest.raises(NotApplicable, match="Fourier"):
        solve(*simulate("denoise", digits[:1]), prior, "zero-filled")


def test_the_modulo_residual_takes_the_shorter_way_round(random):
    operator = Modulo(Matrix.gaussian(5, 784), torch.tensor([1.0, 3.0]))
    a, b = torch.rand(2, 2, 5, generator=random) * operator.period
    ways = a - b + operator.period * torch.tensor([-1, 0, 1])[:, None, None]
    torch.testing.assert_close(operator.difference(a, b).abs(), ways.abs().amin(0))
    with pytest.raises(InputError, match="period"):
        Modulo(operator.linear, 0)


def test_planted_digits_come_back_through_the_wrap(prior, random):
    x = prior(torch.randn(10, prior.latent_dim, generator=random))
    y, operator = simulate("modulo", x, m=200, noise=0)
    assert (y != operator.linear(x)).float().mean() > 0.4
    assert (psnr(solve(y, operator, prior, "map").x, x) > 80).sum() >= 9
