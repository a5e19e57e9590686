"""`sharpness`, with sharpeners whose answer is known."""

import pytest
import torch
from skimage import data

import ganprior
from ganprior.errors import InputError
from ganprior.operators import Identity
from ganprior.priors import Sharpener, save_prior


def scribbling(hints):
    """Far more than any measurements allow."""
    return hints[:, 0] + 0.2 * torch.randn(hints.shape[2:], generator=torch.manual_seed(0))


@pytest.fixture(scope="module")
def scribbler(prior):
    return prior.with_parts(denoiser=None, sharpener=scribbling)


@pytest.mark.parametrize(
    ("problem", "options"),
    [("sensing", {"m": 200}), ("super-resolve", {}), ("mri", {}), ("sigmoid", {"m": 200})],
)
def test_no_sharpener_can_leave_the_measurements(problem, options, scribbler, digits):
    y, operator = ganprior.simulate(problem, digits[:3], **options)
    mean, sharp = (ganprior.solve(y, operator, scribbler, sharpness=s) for s in (0, 1))
    moved = (operator(sharp.x) - operator(mean.x)).flatten(1).norm(dim=1)
    count = operator.observed(y).expand(y.shape)[0].sum() * (1 + y.is_complex())
    assert (moved < 0.62 * mean.noise * count.sqrt()).all()
    assert (sharp.x - mean.x).flatten(1).std(1).min() > 0.03


def test_sharpness_moves_along_a_line_and_keeps_known_pixels(scribbler, digits):
    y, operator = ganprior.simulate("inpaint", digits[:2], noise=0)
    mean, between, sharp = (
        ganprior.solve(y, operator, scribbler, sharpness=s).x for s in (0, 0.25, 1)
    )
    assert torch.allclose(between, mean.lerp(sharp, 0.25), atol=1e-6)
    assert torch.equal(operator(sharp), y)
    assert not torch.allclose(sharp, mean, atol=0.1)


def test_the_hints_show_where_the_hole_is(prior, digits):
    told = []
    spy = prior.with_parts(denoiser=None, sharpener=lambda hints: told.append(hints) or hints[:, 0])
    y, operator = ganprior.simulate("inpaint", digits[:1], noise=0)
    ganprior.solve(y, operator, spy, sharpness=1)
    _, seen, unseen, _ = told[0][0, :, 0] - 0.5
    known = operator.known.view(28, 28)
    assert not seen[~known].any()
    assert unseen[known].std() < 0.1 * unseen[~known].std()


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_saved_sharpener_serves_any_size_and_channels(channels, tmp_path):
    sharpener = Sharpener(4)
    torch.nn.init.constant_(sharpener.network.head.bias, 1)  # It adds 0.03 to each value.
    save_prior(ganprior.load_prior("photo").with_parts(sharpener=sharpener), tmp_path / "p.st")
    prior = ganprior.load_prior(tmp_path / "p.st")
    x = torch.tensor(data.camera()[200:221, 300:335]).expand(1, channels, -1, -1) / 400 + 0.2
    y = x + 0.1 * torch.randn(x.shape, generator=torch.manual_seed(0))
    mean, sharp = (ganprior.solve(y, Identity(), prior, sharpness=s).x for s in (0, 1))
    assert torch.allclose(sharp, mean + 0.03, atol=1e-3)


@pytest.mark.parametrize("sharpness", [-0.1, 1.5, float("nan"), "high"])
def test_a_sharpness_out_of_range_is_refused(sharpness, scribbler, digits):
    with pytest.raises(InputError, match="sharpness must be 0 to 1"):
        ganprior.solve(digits[:1], Identity(), scribbler, sharpness=sharpness)


def test_a_prior_without_a_sharpener_says_so(prior, digits):
    with pytest.raises(InputError, match="with a sharpener"):
        ganprior.solve(digits[:1], Identity(), prior.with_parts(sharpener=None), sharpness=1)
