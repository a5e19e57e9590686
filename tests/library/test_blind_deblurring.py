import numpy as np
import pytest
import torch
from scipy import ndimage

from ganprior import InputError, simulate, solve
from ganprior.operators import blind_blur, blur
from ganprior.solvers.blind_deblurring import Likelihood
from lightning_modules.evaluation.metrics import psnr


def test_the_information_is_the_mean_curvature_of_the_cost(random):
    """Under the model itself: a known mean, and white error and noise."""
    kernel = torch.tensor([[[0.0, 0.2, 0.1], [0.1, 0.3, 0.0], [0.0, 0.1, 0.2]]])
    mean, error, noise = (torch.randn(1, 1, 130, 130, generator=random) for _ in range(3))
    y = blur(kernel, "valid")(mean + error) + 0.3 * noise[..., 2:, 2:]
    likelihood = Likelihood(y, mean, torch.ones_like(y), torch.tensor([[0.3]]), "valid")
    curvature = torch.autograd.functional.hessian(lambda k: likelihood.cost(k)[0], kernel)
    information = likelihood.information(kernel)[0]
    assert (curvature.view(9, 9) - information).norm() < 0.05 * information.norm()


def test_a_kernel_from_a_file_is_scored_up_to_a_shift(digits, tmp_path):
    np.save(tmp_path / "k.npy", np.eye(3))
    x = torch.tensor(ndimage.gaussian_filter(digits[:1], 1, axes=(2, 3)))
    moved = torch.tensor(ndimage.shift(x, (0, 0, 2.25, -1.5), mode="nearest"))
    _, operator = simulate("blind-deblur", x, kernel=str(tmp_path / "k.npy"), kernel_size=9)
    assert psnr(operator.aligned(moved, x), x) > 45
    assert simulate("blind-deblur", x)[1].aligned(moved, x) is moved


@pytest.mark.slow
def test_a_kernel_is_found_without_a_generator_too(prior, digits):
    y, operator = simulate("blind-deblur", digits[:1])
    found = solve(y, operator, prior.with_parts(generator=None))
    assert psnr(found.x, digits[:1]) > 33
    with pytest.raises(InputError, match="larger than the image"):
        solve(y, blind_blur(29), prior.with_parts(generator=None))
