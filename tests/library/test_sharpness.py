"""`sharpness`, with sharpeners whose answer is known."""

import numpy as np
import pytest
import torch
from skimage import data
from torch.nn.functional import avg_pool2d

import ganprior
from ganprior.errors import InputError
from ganprior.operators import Identity
from ganprior.posterior.sharpening import sharpen
from ganprior.priors import Sharpener, save_prior
from ganprior.problem import Problem
from ganprior.runtime.seeds import stream
from ganprior.solution import Solution, Status
from ganprior.solvers.solver import search_mode


def scribbling(hints):
    """Far more than any measurements allow."""
    return hints[:, 0] + 0.2 * torch.randn(hints.shape[2:], generator=stream("test"))


@pytest.fixture(scope="module")
def scribbler(prior):
    return prior.with_parts(sharpener=scribbling)


def sharpened(problem, x, prior, sharpness=1, status="converged", **options):
    """With the truth in place of `auto`'s mean, under noise of 0.01."""
    y, operator = ganprior.simulate(problem, x, **options)
    noise = torch.full((len(x),), 0.01)
    mean = Solution(x, noise, noise, (Status(status),) * len(x), ("",) * len(x), noise=noise)
    with search_mode():
        posed = Problem.of(y, operator, prior)
        return sharpen(posed, prior, mean, sharpness).x, posed


@pytest.mark.parametrize("name", ["sensing", "super-resolve", "mri", "sigmoid", "deblur"])
def test_no_sharpener_can_leave_the_measurements(name, scribbler, digits):
    sharp, problem = sharpened(name, x := digits[:3], scribbler)
    moved = (problem.forward(sharp) - problem.forward(x)).norm(dim=1)
    assert (moved < 0.0062 * problem.measurement_count().sqrt()).all()
    assert (sharp - x).std() > 0.018


def test_sharpness_moves_along_a_line_and_keeps_known_pixels(scribbler, digits):
    x = digits[:2]
    (between, _), (sharp, problem) = (sharpened("inpaint", x, scribbler, s) for s in (0.25, 1))
    assert torch.allclose(between, x.lerp(sharp, 0.25), atol=1e-6)
    assert torch.equal(problem.forward(sharp), problem.forward(x))
    assert not torch.allclose(sharp, x, atol=0.1)


def test_a_misfit_is_left_alone(scribbler, digits):
    assert sharpened("inpaint", digits[:1], scribbler, status="misfit")[0].equal(digits[:1])


def test_the_hints_show_where_the_hole_is(prior, digits):
    told = []
    spy = prior.with_parts(sharpener=lambda hints: told.append(hints) or hints[:, 0])
    known = sharpened("inpaint", digits[:1], spy)[1].operator.known.view(28, 28)
    _, seen, unseen, _ = told[0][0, :, 0] - 0.5
    assert not seen[~known].any()
    assert unseen[known].std() < 0.12 * unseen[~known].std()


@pytest.mark.parametrize("channels", [1, 3])
def test_a_saved_sharpener_serves_any_size_and_channels(channels, tmp_path):
    sharpener = Sharpener(4)
    torch.nn.init.constant_(sharpener.network.head.bias, 1)  # It adds 0.03 to each value.
    save_prior(ganprior.load_prior("photo").with_parts(sharpener=sharpener), tmp_path / "p.st")
    prior = ganprior.load_prior(tmp_path / "p.st")
    x = torch.tensor(data.camera()[200:221, 300:335]).expand(1, channels, -1, -1) / 400 + 0.2
    y = x + 0.1 * torch.randn(x.shape, generator=stream("test"))
    mean, sharp = (ganprior.solve(y, Identity(), prior, sharpness=s).x for s in (0, 1))
    assert torch.allclose(sharp, mean + 0.03, atol=1e-3)


@pytest.mark.parametrize("sharpness", [-0.1, 1.5, float("nan"), "high"])
def test_a_sharpness_out_of_range_is_refused(sharpness, scribbler, digits):
    with pytest.raises(InputError, match="sharpness must be 0 to 1"):
        ganprior.solve(digits[:1], Identity(), scribbler, sharpness=sharpness)


def test_a_prior_without_a_sharpener_says_so(prior, digits):
    with pytest.raises(InputError, match="with a sharpener"):
        ganprior.solve(digits[:1], Identity(), prior.with_parts(sharpener=None), sharpness=1)


@pytest.mark.parametrize("name", ["photo", "celeba-dcgan"])
def test_a_bundled_sharpener_adds_detail_at_little_cost(name):
    x = avg_pool2d(torch.tensor(data.astronaut()[64:192, 160:288]).permute(2, 0, 1)[None] / 255, 2)
    problem = *ganprior.simulate("denoise", x, noise=0.2), ganprior.load_prior(name)
    mean, sharp = (ganprior.solve(*problem, sharpness=s).x for s in (0, np.float32(1)))
    assert sharp.diff().abs().mean() > 1.02 * mean.diff().abs().mean()
    assert (sharp - x).norm() < 1.1 * (mean - x).norm()
