import numpy as np
import pytest
import pywt
import torch
from sklearn.linear_model import Lasso

from ganprior import InputError, learn_dictionary, simulate, solve
from ganprior.errors import NotApplicable
from ganprior.objectives.sparsity import WaveletGroups
from lightning_modules.evaluation.metrics import psnr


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
