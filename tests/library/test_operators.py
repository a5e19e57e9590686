import numpy as np
import pytest
import scipy.fft
import torch
from PIL import Image
from skimage.transform import downscale_local_mean

from ganprior import InputError, simulate
from ganprior.operators import Downsample, Function, Identity, Mask, Matrix, blur, grey
from ganprior.operators.probes import is_linear
from ganprior.runtime.dct import dct, inverse_dct
from ganprior.simulation import PROBLEMS

SHAPE = 3, 8, 12
OPERATORS = {
    "identity": Identity(),
    "matrix": Matrix.gaussian(20, 3 * 8 * 12),
    "downsample": Downsample(4),
    "mask": Mask(torch.arange(96).view(8, 12) % 3 == 0),
    "a mask each": Mask(torch.arange(480).view(5, 1, 8, 12) % 7 > 2),
    "a kernel each": blur(torch.arange(75.0).view(5, 3, 5) / 75),
    "grey": grey(),
    "callable": Function(lambda x: x[..., ::2, 1::3].cumsum(1)),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_the_adjoint_satisfies_its_definition(name, random):
    operator, x = OPERATORS[name], torch.randn(5, *SHAPE, generator=random)
    y = torch.randn(operator(x).shape, generator=random)
    torch.testing.assert_close(
        (operator(x) * y).sum(), (x * operator.adjoint(y, SHAPE)).sum(), rtol=1e-4, atol=0
    )
    assert is_linear(operator, SHAPE, x.device)


@pytest.mark.parametrize("name", OPERATORS)
def test_take_follows_the_images(name, random):
    operator, x = OPERATORS[name], torch.randn(5, *SHAPE, generator=random)
    rows = torch.tensor([4, 0, 0, 2])
    torch.testing.assert_close(operator.take(rows)(x[rows]), operator(x)[rows])


@pytest.mark.parametrize(
    "function", [torch.abs, torch.sigmoid, torch.log, lambda x: x + 1, lambda x: x.clamp(0, 1)]
)
def test_nonlinear_functions_are_recognised(function):
    assert not is_linear(Function(function), SHAPE, torch.device("cpu"))


def test_downsampling_matches_scikit_image(random):
    x = torch.rand(2, *SHAPE, generator=random)
    expected = downscale_local_mean(x.numpy(), (1, 1, 4, 4))
    np.testing.assert_allclose(Downsample(4)(x), expected, atol=1e-6)


def test_the_dct_matches_scipy(random):
    x = torch.randn(2, *SHAPE, generator=random)
    np.testing.assert_allclose(dct(x), scipy.fft.dctn(x, axes=(2, 3), norm="ortho"), atol=1e-5)
    torch.testing.assert_close(inverse_dct(dct(x)), x)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_measurements_follow_the_id_and_not_the_batch(problem, random):
    options = {"mask": "random"} if problem == "inpaint" else {}
    x = torch.rand(5, *[2] * ("separate" in problem), 3, 12, 12, generator=random)
    whole, _ = simulate(problem, x, ids="abcde", **options)
    part, _ = simulate(problem, x[[3, 1]], ids="db", **options)
    reseeded, _ = simulate(problem, x, ids="abcde", seed=1, **options)
    torch.testing.assert_close(part, whole[[3, 1]])
    assert not torch.allclose(reseeded, whole)


@pytest.mark.parametrize(
    ("problem", "options", "deviation"),
    [("sensing", {"m": 25}, 0.02), ("denoise", {}, 0.1), ("super-resolve", {"noise": 0.3}, 0.3)],
)
def test_noise_has_its_stated_deviation(problem, options, deviation, digits):
    y, operator = simulate(problem, digits, **options)
    assert (y - operator(digits)).std() == pytest.approx(deviation, rel=0.05)


def test_a_sensing_matrix_has_variance_one_over_m():
    assert Matrix.gaussian(50, 784).matrix.var() == pytest.approx(1 / 50, rel=0.03)


@pytest.mark.parametrize(("mask", "missing"), [("centre", 0.25), ("half", 0.5), ("random", 0.8)])
def test_masks_hide_their_share(mask, missing, digits):
    y, operator = simulate("inpaint", digits, mask=mask)
    assert (~operator.known).float().mean() == pytest.approx(missing, abs=0.005)
    assert not (y * ~operator.known).any()


def test_white_in_a_mask_file_is_missing(tmp_path, digits):
    levels = np.zeros((28, 28), np.uint8)
    levels[:3] = 255
    Image.fromarray(levels).save(tmp_path / "mask.png")
    _, operator = simulate("inpaint", digits[:1], mask=str(tmp_path / "mask.png"))
    assert (operator.known[0, 0].numpy() == (levels == 0)).all()


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        ("sensign", {}, "did you mean sensing"),
        ("sensing", {"n": 3}, "unknown option of sensing 'n'"),
        ("sensing", {"m": 2.5}, "not a valid m"),
        ("sensing", {"m": 0}, "m must be positive"),
        ("sensing", {"m": 10**9}, "needs a matrix of over"),
        ("denoise", {"noise": -1}, "not a valid noise"),
        ("inpaint", {"mask": "center"}, "did you mean centre"),
        ("super-resolve", {"factor": 3}, "3 does not divide 28"),
    ],
)
def test_bad_problems_are_named(problem, options, message, digits):
    with pytest.raises(InputError, match=message):
        simulate(problem, digits[:1], **options)
