import deepinv
import pytest
import rivals
import torch
from denoising_peers import physics_for

from ganprior import InputError, Prior, Problem, Status, simulate, solve
from ganprior.errors import NotApplicable
from ganprior.operators import Identity
from ganprior.solvers import proximal
from lightning_modules.evaluation.metrics import psnr

NOISE = 0.03
BRIEF = {"dpir": {}, "diffpir": {"steps": 5}, "dps": {"steps": 5}}


def measured(x, name):
    physics = physics_for(tuple(x.shape[1:]), 150)[name]
    noise = deepinv.physics.GaussianNoise(NOISE, torch.Generator().manual_seed(0))
    physics.set_noise_model(noise)
    return physics(x), physics


@pytest.mark.parametrize(
    ("solver", "problem", "options", "decibels"),
    [
        ("dpir", "sensing", {}, 85),
        ("dpir", "inpaint", {}, 85),
        ("dpir", "deblur", {}, 85),
        ("diffpir", "super-resolve", {"steps": 8}, 55),
        ("dps", "deblur", {"steps": 8}, 85),
        ("dps", "deblur", {"steps": 8, "guidance": "norm"}, 85),
        ("dps", "inpaint", {"steps": 8, "guidance": "annealed"}, 85),
    ],
)
def test_it_gives_deepinvs_images(solver, problem, options, decibels, prior, digits, monkeypatch):
    monkeypatch.setattr("ganprior.posterior.model.has_bfloat16", lambda _: False)
    y, physics = measured(digits[:1], problem)
    ours = solve(y, physics, prior, solver, noise_level=NOISE, search="paper", **options).x
    with torch.no_grad():
        theirs = getattr(rivals, f"deepinv_{solver}")(y, physics, prior, NOISE, **options)
    assert psnr(ours, theirs.clamp(0, 1)).min() > decibels


def test_the_gaussian_model_spares_passes_at_little_cost(prior, digits):
    y, physics = measured(digits[:1], "deblur")
    passes = []
    counted = prior.with_parts(denoiser=lambda x, s: passes.append(s) or prior.denoiser(x, s))
    options = {"noise_level": NOISE, "steps": 20}
    fast = solve(y, physics, counted, "diffpir", **options).x
    assert len(passes) == 15
    assert psnr(fast, solve(y, physics, prior, "diffpir", search="paper", **options).x) > 55


@pytest.mark.parametrize(
    ("problem", "uses", "is_exact"),
    [
        ("inpaint", 1, True),
        ("deblur", 1, True),
        ("super-resolve", 1, True),
        ("sensing", 8, True),
        ("sensing", 1, False),
    ],
)
def test_the_data_step_solves_the_normal_equations(problem, uses, is_exact, random, monkeypatch):
    v, x = torch.rand(2, 2, 1, 16, 16, generator=random)
    y, physics = measured(x, problem)
    if is_exact:
        monkeypatch.setattr(proximal, "minimise", None)
    ridge = torch.tensor([0.01, 1.0])
    found = proximal.proximal_step(Problem.of(y, physics, Prior(), (1, 16, 16)), uses)(v, ridge)
    matrix = physics.A(torch.eye(256).view(-1, 1, 16, 16)).flatten(1).T.double()
    left = matrix.T @ matrix + ridge[:, None, None] * torch.eye(256)
    right = y.flatten(1).double() @ matrix + ridge[:, None] * v.flatten(1)
    error = found.flatten(1) - torch.linalg.solve(left, right)
    assert error.abs().max() < (2e-5 if is_exact else 2e-3)


def test_the_noise_level_is_autos_unless_it_is_given(prior, digits):
    y, operator = simulate("denoise", digits[:1], noise=0.1)
    prior = Prior(denoiser=prior.gaussian.denoise)
    guessed = solve(y, operator, prior, "dpir")
    assert torch.equal(guessed.noise, solve(y, operator, prior).noise)
    told = solve(y, operator, prior, "dpir", noise_level=guessed.noise.item())
    assert torch.equal(told.x, guessed.x)


def test_dps_takes_a_nonlinear_operator_and_a_denoiser_alone(random):
    """Under white pixels of deviation 0.2, √x gives x itself."""

    def wiener(x, sigma):
        return 0.5 + (x - 0.5) / (1 + (sigma.view(-1, 1, 1, 1) / 0.2).square())

    x = 0.2 + 0.6 * torch.rand(2, 1, 16, 16, generator=random)
    found = solve(x.sqrt(), torch.sqrt, Prior(denoiser=wiener), "dps", lam=0.7)
    assert psnr(found.x, x).min() > 32


def test_the_denoisers_gradient_is_its_finite_difference(prior, random):
    """deepinv's DPS differentiates the same denoiser, so it would share any error."""
    x, u, v = torch.randn(3, 1, *prior.image_shape, generator=random)

    def seen(x):
        return (u * prior.denoiser(x, torch.ones(1))).sum()

    (gradient,) = torch.autograd.grad(seen(x.requires_grad_()), x)
    difference = (seen(x + v / 100) - seen(x - v / 100)) * 50
    assert (gradient * v).sum().item() == pytest.approx(difference.item(), abs=0.01)


@pytest.mark.parametrize("solver", BRIEF)
def test_rows_are_independent_and_one_may_diverge(solver, prior, digits):
    y, operator = simulate("sensing", digits[:3])
    options = BRIEF[solver] | {"noise_level": 0.01}
    alone = solve(y[2:], operator, prior, solver, **options)
    y[1] = 3e38
    together = solve(y, operator, prior, solver, **options)
    assert [status == Status.DIVERGED for status in together.status] == [False, True, False]
    assert psnr(together.x[2:], alone.x) > 45  # bfloat16 rounds by the batch.


@pytest.mark.parametrize("denoiser", [lambda x, _: x.detach(), lambda x, _: x.numpy()])
def test_dps_refuses_a_denoiser_without_a_gradient(denoiser, digits):
    with pytest.raises(NotApplicable, match="a denoiser with a gradient"):
        solve(digits[:1], Identity(), Prior(denoiser=denoiser), "dps")


@pytest.mark.parametrize(
    ("solver", "option", "value"),
    [
        ("dpir", "steps", 1),
        ("dpir", "noise_level", -1),
        ("diffpir", "zeta", 2),
        ("dps", "guidance", "x"),
        ("dps", "gaussian_above", "x"),
    ],
)
def test_a_bad_option_is_named(solver, option, value, prior, digits):
    with pytest.raises(InputError, match=option):
        solve(digits[:1], Identity(), prior, solver, **{option: value})
