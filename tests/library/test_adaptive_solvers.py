from copy import deepcopy

import pytest
import torch
from scipy.optimize import brentq
from torch import nn

from ganprior import Prior, Status, Wrapped, simulate, solve
from ganprior.architecture import KINDS, Architecture
from ganprior.errors import NotApplicable
from ganprior.operators import Identity
from ganprior.priors.networks import new_generator
from ganprior.solvers.adaptive import onto_l1_ball, stages_of
from lightning_modules.evaluation.metrics import psnr

BRIEF = {"iagan": {"adaptation_steps": 10}, "ilo": {"layer_steps": (5, 5)}}


def untrained(kind):
    torch.manual_seed(0)
    generator = new_generator(Architecture(kind, latent_dim=4, channels=2, size=16, width=8))
    torch.optim.swa_utils.update_bn([torch.randn(64, 4)], generator)
    return Prior(generator=generator)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", BRIEF)
def test_an_image_planted_beyond_the_range_comes_back(solver, kind, random):
    """`iagan`'s is from other weights, and `ilo`'s from a sparse change of a hidden layer."""
    prior, z = untrained(kind), torch.randn(1, 4, generator=random)
    before, changed = deepcopy(prior.state_dict()), deepcopy(prior.generator)
    if solver == "iagan":
        for weight in changed.parameters():
            weight += 0.1 * weight.std() * torch.randn(weight.shape, generator=random)
        x, options = changed(z), {"adaptation_steps": 60, "weight_rate": 1e-3}
    else:
        first, *rest = stages_of(changed)
        hidden = first(z)
        hidden.view(-1)[::7] += hidden.abs().mean()
        x, options = nn.Sequential(*rest)(hidden), {"layer_steps": (80,)}
    found = solve(x, Identity(), prior, solver, start=z, steps=5, lam=0, **options)
    assert psnr(found.x, x) > psnr(prior(found.z), x) + 17
    torch.testing.assert_close(prior.state_dict(), before, atol=0, rtol=0)


def test_ilo_goes_as_far_as_its_ball_allows(random):
    """Where the last layer is the identity, the hidden layer is the image."""
    torch.manual_seed(0)
    first, last = nn.Linear(2, 16), nn.Linear(16, 16, bias=False)
    nn.init.eye_(last.weight)
    nn.init.constant_(first.bias, 0.5)
    nn.init.normal_(first.weight, std=0.01)
    prior = Wrapped(nn.Sequential(first, last, nn.Unflatten(1, (1, 4, 4))), 2)
    y = torch.rand(1, 1, 4, 4, generator=random)
    near = solve(y, Identity(), prior, "ilo", radius=0.1)
    assert (near.x - prior(near.z)).abs().sum() / prior(near.z).sum() == pytest.approx(0.1, 1e-4)
    assert psnr(solve(y, Identity(), prior, "ilo", radius=1, layer_steps=(150,)).x, y) > 70


def test_the_projection_is_a_soft_threshold_that_meets_the_radius(random):
    rows = torch.randn(2, 50, generator=random) * torch.tensor([[1], [0.1]])
    threshold = brentq(lambda t: (rows[0].abs() - t).relu().mean().item() - 0.2, 0, 9)
    expected = torch.stack([nn.functional.softshrink(rows[0], threshold), rows[1]])
    torch.testing.assert_close(onto_l1_ball(rows, 0.2), expected)


def test_back_projection_fits_y():
    options = {"adaptation_steps": 1, "back_project": True}
    x = torch.full((1, 2, 16, 16), 0.45)
    y, operator = simulate("sensing", x, m=20, noise=0)
    assert solve(y, operator, untrained("fc"), "iagan", **options).residual < 1e-3 * y.norm()


@pytest.mark.parametrize("solver", BRIEF)
def test_rows_are_independent_and_one_may_diverge(solver, prior, digits):
    y, operator = simulate("sensing", digits[:3])
    alone = solve(y[2:], operator, prior, solver, **BRIEF[solver])
    y[1] = 3e38
    together = solve(y, operator, prior, solver, **BRIEF[solver])
    assert [status == Status.DIVERGED for status in together.status] == [False, True, False]
    assert psnr(together.x[2:], alone.x) > 80


@pytest.mark.parametrize(("solver", "words"), [("iagan", "with weights"), ("ilo", "can split")])
def test_a_function_is_refused(solver, words):
    prior = Prior(generator=lambda z: z.view(-1, 1, 2, 2).sigmoid(), latent_dim=4)
    with pytest.raises(NotApplicable, match=words):
        solve(torch.ones(1, 1, 2, 2), Identity(), prior, solver)
