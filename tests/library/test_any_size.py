"""The parts behind a prior for images of any size, each against an answer from elsewhere."""

import io

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import torch
from PIL import Image
from skimage import data

import ganprior
from ganprior.operators import Identity, Jpeg, blur
from ganprior.posterior.noise_level import noise_in_flat_blocks
from ganprior.priors import LocalDenoiser, Prior, Stationary, save_prior
from ganprior.priors.stationary import fit_stationary
from lightning_modules.evaluation.metrics import psnr


def as_images(pixels):
    return torch.tensor(np.atleast_3d(pixels)).permute(2, 0, 1)[None] / 255


@pytest.fixture(scope="module")
def photo():
    return data.astronaut()[30:180, 150:317]


@pytest.mark.parametrize("quality", [10, 40, 90])
@pytest.mark.parametrize(("name", "subsampling"), [("4:2:0", (2, 2)), ("4:4:4", (1, 1))])
def test_jpeg_is_libjpegs(quality, name, subsampling, photo):
    Image.fromarray(photo).save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=name)
    decoded, operator = Image.open(file), Jpeg.of_quality(quality, subsampling)
    assert operator.steps[0, 0].flatten().tolist() == list(decoded.quantization[0])
    assert psnr(operator(as_images(photo)), as_images(np.array(decoded))) > 41


def test_jpegs_bins_keep_the_truth_and_pull_in_a_stranger(photo):
    x, operator = as_images(photo[..., 1]) / 2 + 0.25, Jpeg.of_quality(50)
    x = x[..., :144, :160]
    y = operator(x)
    torch.testing.assert_close(operator.keep_known(x, y), x, atol=1e-4, rtol=0)
    pulled = operator.keep_known(x.flip(3), y)
    (gap,) = map(torch.sub, operator.coefficients(pulled), operator.coefficients(y), strict=True)
    assert gap.abs().max() < 0.501


@pytest.mark.parametrize(
    ("compress", "message"),
    [
        (lambda: Jpeg.of_quality(0), "quality must be 1 to 100, not 0"),
        (lambda: Jpeg.of_quality(50)(torch.ones(1, 4, 8, 8)), "not 4 channels"),
        (lambda: Jpeg(torch.ones(1, 8, 8))(torch.ones(1, 3, 8, 8)), "three tables"),
    ],
)
def test_what_jpeg_cannot_do_is_refused(compress, message):
    with pytest.raises(ganprior.InputError, match=message):
        compress()


@pytest.mark.parametrize("problem", ["denoise", "deblur", "inpaint", "block-sensing"])
def test_the_stationary_posterior_is_reached_in_few_steps(problem, photo):
    x, prior = as_images(photo[40:64, 60:84]), Prior(gaussian=Stationary())
    given = *ganprior.simulate(problem, x), prior, "gaussian"
    exact, iterated = (ganprior.solve(*given, largest_dense=most) for most in (6000, 0))
    assert (exact.method, iterated.method) == (("cholesky",), ("conjugate-gradient",))
    assert psnr(iterated.x, exact.x) > 50 and iterated.steps <= 70


@pytest.mark.parametrize("size", [(3, 5), (9, 15)])
def test_a_valid_blur_is_scipys(size, random):
    x, kernel = torch.rand(2, 3, 23, 31, generator=random), torch.rand(size, generator=random)
    expected = scipy.signal.convolve(x, kernel[None, None], "valid")
    np.testing.assert_allclose(blur(kernel, "valid")(x), expected, atol=1e-4)


@pytest.mark.parametrize("level", [0.02, 0.06, 0.2])
def test_the_noise_level_is_found_beside_texture_and_a_black_border(level, photo, random):
    x = as_images(photo)
    y = x + level * torch.randn(x.shape, generator=random)
    y[..., :40] = 0
    assert noise_in_flat_blocks(y).item() == pytest.approx(level, rel=0.06)


def test_a_planted_spectrum_is_fitted(random):
    frequency = np.hypot(*np.mgrid[:64, :64] / 64).clip(1 / 64)
    white = torch.randn(40, 3, 64, 64, generator=random).numpy()
    x = scipy.fft.idctn(0.01 * white / frequency**1.5, axes=(2, 3), norm="ortho")
    model = fit_stationary([torch.tensor(x).float()])
    tried = torch.tensor([0.1, 0.3, 0.8])
    torch.testing.assert_close(model.power(tried), 1e-4 / tried.expand(3, 3) ** 3, rtol=0.2, atol=0)


def test_a_prior_of_any_size_is_saved_whole(photo, tmp_path):
    torch.manual_seed(0)
    denoiser = LocalDenoiser(4)
    denoiser.network.head.weight.data.normal_(std=0.1)
    prior, y = Prior(denoiser=denoiser, gaussian=Stationary()), as_images(photo[:41, :54])
    save_prior(prior, tmp_path / "p.safetensors")
    loaded = ganprior.load_prior(tmp_path / "p.safetensors")
    assert isinstance(loaded.gaussian, Stationary) and loaded.image_shape is None
    before, after = (ganprior.solve(y, Identity(), each) for each in (prior, loaded))
    assert before.method == ("repair",) and psnr(before.x, after.x) > 55
