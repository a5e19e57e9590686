import numpy as np
import pytest
import scipy.stats
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from lightning_modules.evaluation.metrics import all_metrics, psnr, ssim
from lightning_modules.reporting.statistics import half_interval


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 40, 24)])
def test_metrics_match_scikit_image_for_each_image(shape, random):
    truth = torch.rand(3, *shape, generator=random).cumsum(-1) / shape[-1]
    noise = torch.randn(truth.shape, generator=random) * torch.tensor([0.01, 0.1, 0.3]).view(
        3, 1, 1, 1
    )
    estimate = (truth + noise).clamp(0, 1)
    pairs = list(zip(truth.numpy(), estimate.numpy(), strict=True))
    gaussian = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    expected_psnr = [peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs]
    expected_ssim = [structural_similarity(*pair, data_range=1, **gaussian) for pair in pairs]
    np.testing.assert_allclose(psnr(estimate, truth), expected_psnr, atol=1e-3)
    np.testing.assert_allclose(ssim(estimate, truth), expected_ssim, atol=1e-4)


@pytest.mark.parametrize("size", [8, 28])
def test_a_single_exact_image_has_finite_scores(size, random):
    image = torch.rand(1, 1, size, size, generator=random)
    assert psnr(image, image).tolist() == [100]
    assert ssim(image, image).tolist() == pytest.approx([1])


def test_the_interval_matches_scipy():
    values = [1.0, 4.0, 2.5, 7.0]
    low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert half_interval(values) == pytest.approx((high - low) / 2)
    assert half_interval([1.0]) is None


def test_a_mixture_is_scored_in_its_better_order(random):
    pairs = torch.rand(2, 2, 1, 12, 12, generator=random)
    assert all_metrics(torch.stack([pairs[0], pairs[1].flip(0)]), pairs)[0] == [100, 100]
