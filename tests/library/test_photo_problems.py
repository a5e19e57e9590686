"""The standard tests for photographs: block sensing, bicubic shrinking, kernels and overlays."""

import numpy as np
import pytest
import scipy.ndimage
import torch
from PIL import Image
from skimage import data
from skimage.util import view_as_blocks

from ganprior import InputError, Prior, simulate, solve
from ganprior.operators import Blocks
from ganprior.simulation import find_simulation


@pytest.fixture(scope="module")
def x():
    return torch.tensor(data.astronaut()[60:130, 180:270]).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize(("share", "m"), [(0.1, 109), (0.3, 327)])
def test_one_orthonormal_matrix_measures_each_padded_block(share, m, x):
    y, operator = simulate("block-sensing", x, share=share, noise=0)
    matrix = operator.matrix.numpy()
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(m), atol=1e-5)
    padded = np.pad(x[0].numpy(), [(0, 0), (0, 29), (0, 9)])
    blocks = view_as_blocks(padded, (1, 33, 33)).reshape(3, 3, 3, 33 * 33)
    np.testing.assert_allclose(y[0], blocks @ matrix.T, atol=1e-5)


def test_the_adjoint_of_blocks_satisfies_its_definition(x, random):
    operator = Blocks.gaussian(0.2, side=8)
    y = torch.randn(operator(x).shape, generator=random)
    inner = (x * operator.adjoint(y, x.shape[1:])).sum()
    torch.testing.assert_close((operator(x) * y).sum(), inner, rtol=1e-4, atol=0)


def test_solving_blocks_needs_no_shape_after_a_simulation(x, assert_recovered):
    y, operator = simulate("block-sensing", x, share=0.3, noise=0)
    assert_recovered(solve(y, operator, Prior(), "tv").x, x, 28.5, 28.5)
    with pytest.raises(InputError, match="give shape="):
        solve(y, Blocks(operator.matrix), Prior(), "tv")


def test_bicubic_shrinking_is_pillows_after_a_cut_to_the_factor(x):
    simulation = find_simulation("super-resolve", factor=4, filter="bicubic", noise=0)
    y, _ = simulation(simulation.crop(x), ["0"], 0)
    plane = Image.fromarray(x[0, 1, :68, :88].numpy())
    np.testing.assert_allclose(y[0, 1], plane.resize((22, 17), Image.Resampling.BICUBIC), atol=1e-5)


def test_each_image_draws_a_kernel_of_the_folder_whatever_its_batch(x, tmp_path):
    kernels = [np.arange(15.0).reshape(3, 5), np.arange(49.0).reshape(7, 7) ** 2]
    for number, kernel in enumerate(kernels):
        np.save(tmp_path / f"{number}.npy", kernel)
    expected = [scipy.ndimage.convolve(x[0, 0], k / k.sum(), mode="nearest") for k in kernels]
    y, _ = simulate("deblur", x.expand(8, -1, -1, -1), kernel=str(tmp_path), noise=0)
    errors = np.abs(y[:, :1].numpy() - expected).max((2, 3))
    assert errors.min(1).max() < 1e-5 and set(errors.argmin(1)) == {0, 1}
    for row in range(8):
        alone, _ = simulate("deblur", x, ids=[row], kernel=str(tmp_path), noise=0)
        torch.testing.assert_close(alone[0], y[row])
    y, _ = simulate("deblur", x, kernel=str(tmp_path / "0.npy"), noise=0)
    np.testing.assert_allclose(y[0, 0], expected[0], atol=1e-5)


@pytest.mark.parametrize(("mask", "share"), [("scratches", 0.055), ("text", 0.2)])
@pytest.mark.parametrize("size", [(100, 130), (500, 301)])
def test_an_overlay_hides_the_same_share_of_any_size(mask, share, size):
    known = simulate("inpaint", torch.ones(8, 1, *size), mask=mask)[1].known
    assert (~known).float().mean() == pytest.approx(share, abs=0.02)
    assert not known[0].equal(known[1])


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        ("block-sensing", {"share": 0}, "share must be"),
        ("block-sensing", {"share": 1.5}, "share must be"),
        ("block-sensing", {"side": 0}, "side must be positive"),
        ("block-sensing", {"side": 1000}, "needs a matrix of over"),
        ("super-resolve", {"factor": 2, "filter": "cubic"}, "did you mean bicubic"),
        ("inpaint", {"mask": "scratch"}, "did you mean scratches"),
        ("deblur", {"kernel": "absent.npy"}, "absent.npy"),
        ("blind-deblur", {"kernel_size": 8}, "must be odd"),
    ],
)
def test_bad_options_are_named(problem, options, message, x):
    with pytest.raises(InputError, match=message):
        simulate(problem, x, **options)
