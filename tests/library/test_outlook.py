import deepinv
import numpy as np
import pytest
import pywt
import torch
from sklearn.linear_model import Lasso

from ganprior import InputError, learn_dictionary, simulate, solve
from ganprior.objectives.wavelets import WaveletGroups
from ganprior.operators import Fourier, Matrix, Modulo
from ganprior.priors import Architecture
from ganprior.priors.complex_valued import ComplexBatchNorm, ComplexLinear
from ganprior.priors.networks import new_generator
from ganprior.solvers.requirements import NotApplicable
from lightning_modules.data.phased import with_phase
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
    assert (psnr(solve(y, operator, prior, "map").x, x) > 30).sum() >= 8


@pytest.mark.parametrize("wavelet", ["haar", "sym4"])
def test_wavelet_groups_shrink_as_pywavelets_says(wavelet, random):
    x, bound = torch.rand(1, 3, 16, 16, generator=random), 0.6
    coarse, *levels = pywt.wavedec2(x[0].numpy(), wavelet, "periodization", 1)
    coarse, *upper = pywt.wavedec2(coarse, wavelet, "periodization", 1)
    lengths = [np.linalg.norm(np.concatenate(level), axis=0) for level in upper + levels]
    shrunk = [
        tuple(band * np.maximum(0, 1 - bound / length) for band in level)
        for level, length in zip(upper + levels, lengths, strict=True)
    ]
    lengths.append(np.linalg.norm(coarse, axis=0))
    coarse = coarse * np.maximum(0, 1 - bound / lengths[-1])
    groups = WaveletGroups(wavelet)
    found, _ = groups.shrink(x, torch.full((1, 1, 1, 1), bound), x)
    expected = pywt.waverec2([coarse, *shrunk], wavelet, "periodization")
    np.testing.assert_allclose(found[0], expected, atol=1e-5)
    assert groups(x).item() == pytest.approx(sum(map(np.sum, lengths)), rel=1e-5)


@pytest.mark.parametrize(
    ("wavelet", "message"), [("db99", "bad wavelet"), ("bior2.2", "orthogonal")]
)
def test_a_bad_wavelet_is_refused(wavelet, message, prior, digits):
    with pytest.raises(InputError, match=message):
        solve(*simulate("denoise", digits[:1]), prior, "group-sparse", wavelet=wavelet)


def test_sparse_coding_matches_scikit_learn_and_learning_helps(prior, digits, random):
    atoms = learn_dictionary(digits[20:], atoms=16, steps=30)
    y, operator = simulate("sensing", digits[:1], m=300)
    canvas = torch.zeros(16, 8, 8, 36, 36)
    for down, across in np.ndindex(8, 8):
        canvas[:, down, across, 4 * down : 4 * down + 8, 4 * across : 4 * across + 8] = atoms[:, 0]
    synthesis = canvas[..., 4:32, 4:32].reshape(-1, 784).double()
    lasso = Lasso(0.1 / (2 * 300), fit_intercept=False, tol=1e-6, max_iter=20_000)
    codes = lasso.fit(operator.matrix.double() @ synthesis.T, y[0].double()).coef_
    expected = (torch.tensor(codes) @ synthesis).float().clamp(0, 1).view(1, 1, 28, 28)
    found = solve(y, operator, prior, "dictionary", lam=0.1, atoms=atoms).x
    assert psnr(found, expected) > 35
    unlearned = torch.randn(atoms.shape, generator=random) / 8
    worse = solve(y, operator, prior, "dictionary", lam=0.1, atoms=unlearned).x
    assert psnr(found, digits[:1]) > psnr(worse, digits[:1]) + 3


@pytest.mark.parametrize("solver", ["dictionary", "end-to-end"])
def test_a_solver_that_learns_says_what_it_lacks(solver, prior, digits):
    with pytest.raises(NotApplicable, match=r"this solver needs .*=, from"):
        solve(*simulate("sensing", digits[:1]), prior, solver)


def test_complex_layers_commute_with_a_rotation(random):
    x, turn = torch.randn(64, 5, dtype=torch.cfloat, generator=random), np.exp(0.7j)
    layers = torch.nn.Sequential(ComplexLinear(5, 3), ComplexBatchNorm(3))
    torch.testing.assert_close(layers(turn * x), turn * layers(x))
    torch.testing.assert_close(layers(x).abs().square().mean(0), torch.ones(3), atol=1e-3, rtol=0)


def test_the_complex_generator_is_the_size_of_the_real_one(random):
    networks = [new_generator(Architecture(kind, 32, 2, 28, 400)) for kind in ("complex", "fc")]
    sizes = [sum(weights.numel() for weights in each.parameters()) for each in networks]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.005)
    parts = 2 * networks[0](9 * torch.randn(8, 32, generator=random)) - 1
    assert parts.shape == (8, 2, 28, 28) and parts.norm(dim=1).max() < 1.0001


def test_the_synthetic_phase_keeps_the_digit_and_follows_its_id(digits):
    parts = 2 * with_phase(digits[:3], ["a", "b", "c"]) - 1
    torch.testing.assert_close(parts.norm(dim=1, keepdim=True), digits[:3])
    torch.testing.assert_close(2 * with_phase(digits[2:3], ["c"]) - 1, parts[2:])
