import numpy as np
import pytest
import torch

from ganprior import SOLVERS, Status, project, simulate, solve
from ganprior.errors import NotApplicable
from ganprior.operators import Downsample, Function, Identity, Mask, Matrix
from ganprior.runtime import batching
from lightning_modules.evaluation.metrics import psnr

LINEAR_ONLY = ["lasso-dct", "gaussian"]
# The others need a certain operator or training, or are slow, and have tests of their own.
SPECIAL = "phase-pgd", "harmonic", "zero-filled", "fbp", "hio", "dictionary", "end-to-end", "dip"
SPECIAL += "iagan", "ilo", "dpir", "diffpir", "dps"
GENERAL = [name for name in SOLVERS if name not in SPECIAL]
WELL_POSED = {
    "sensing": Matrix.gaussian(200, 784),
    "denoise": Identity(),
    "inpaint": Mask((torch.arange(28) + torch.arange(28)[:, None]) % 2),
    "super-resolve": Downsample(2),
}
SMALL_LAMBDA = {"csgm": 1e-4, "asim": 1e-4, "pgd": 1e-4, "yeh": 1e-3, "siavelis": 1e-3}


@pytest.fixture
def planted(prior, random):
    return prior(torch.randn(10, prior.latent_dim, generator=random))


# The worst image and the mean, in dB. A single start sometimes ends in a nearby local minimum.
PLANTED = {
    "auto": (45, 80),
    "map": (75, 93),
    "least-squares": (36, 83),
    "csgm": (46, 55),
    "asim": (35, 55),
    "yeh": (28, 55),
    "siavelis": (28, 50),
    "pgd": (28, 46),
}
PLANTED_BY_PAPER = {
    "map": (47, 51),
    "least-squares": (29, 35),
    "csgm": (29, 35),
    "asim": (75, 82),
    "yeh": (34, 43),
    "siavelis": (34, 43),
}


@pytest.mark.parametrize("problem", WELL_POSED)
@pytest.mark.parametrize("solver", PLANTED)
@pytest.mark.slow(except_for=["sensing"])
def test_planted_images_come_back(solver, problem, prior, planted, assert_recovered):
    operator = WELL_POSED[problem]
    solution = solve(operator(planted), operator, prior, solver, lam=SMALL_LAMBDA.get(solver))
    assert_recovered(prior(solution.z), planted, *PLANTED[solver])


@pytest.mark.parametrize("solver", PLANTED_BY_PAPER)
@pytest.mark.slow(except_for=["csgm"])
def test_the_authors_schedule_fits_planted_images(solver, prior, planted, assert_recovered):
    y, operator = simulate("sensing", planted[:4], m=200, noise=0)
    solution = solve(y, operator, prior, solver, lam=SMALL_LAMBDA.get(solver), search="paper")
    assert_recovered(solution.x, planted[:4], *PLANTED_BY_PAPER[solver])


@pytest.mark.parametrize(
    ("function", "worst", "mean"),
    [
        (lambda x: x[..., ::2, ::2], 18.5, 52),
        (lambda x: (x + 0.1).sqrt().cumsum(-1).double(), 27, 75),
        (lambda x: torch.fft.fft2(x)[..., :8, :8], 34, 78),
    ],
    ids=["strided", "nonlinear", "complex"],
)
@pytest.mark.slow(except_for=["strided"])
def test_any_differentiable_callable_is_an_operator(
    function, worst, mean, prior, planted, assert_recovered
):
    assert_recovered(solve(function(planted), function, prior).x, planted, worst, mean)


def test_a_callable_can_differ_between_images(prior, planted, assert_recovered):
    gains = torch.linspace(0.5, 5, 10).view(-1, 1, 1, 1)
    assert_recovered(solve(gains * planted, Function(torch.mul, gains), prior).x, planted, 55, 83)


def test_the_bundled_prior_recovers_real_digits(prior, digits):
    x = digits[:16]
    projected = psnr(project(x, prior).x, x).mean()
    recovered = psnr(solve(*simulate("sensing", x), prior, "map").x, x).mean()
    assert projected > 22.4
    assert projected > recovered > 19.7


@pytest.mark.parametrize("solver", GENERAL)
@pytest.mark.slow(except_for=["auto", "pgd", "tv", "gaussian"])
def test_a_row_depends_on_neither_its_batch_nor_the_passes(solver, prior, digits, monkeypatch):
    y, operator = simulate("inpaint", digits[:7], mask="random")
    whole = solve(y, operator, prior, solver)
    monkeypatch.setattr(batching, "CPU_VALUES", 800)
    # `gaussian` factorises the mask of a lone image, and otherwise iterates to a tolerance.
    decibels = 70 if solver == "gaussian" else 80
    for rows in torch.tensor([5]), torch.tensor([6, 0, 3]):
        part = solve(y[rows], operator.take(rows), prior, solver)
        assert psnr(part.x, whole.x[rows]).min() > decibels


@pytest.mark.parametrize("solver", ["csgm", "lasso-dct", "gaussian"])
def test_a_lambda_for_each_row_equals_separate_calls(solver, prior, digits):
    y, operator = simulate("sensing", digits[:1])
    lambdas = [0.01, 1.0]
    together = solve(y.repeat(2, 1), operator, prior, solver, lam=torch.tensor(lambdas)).x
    apart = torch.cat([solve(y, operator, prior, solver, lam=lam).x for lam in lambdas])
    assert psnr(together, apart).min() > 50 > psnr(together[:1], together[1:])


@pytest.mark.parametrize("problem", ["sensing", "inpaint"])
@pytest.mark.parametrize("solver", GENERAL)
@pytest.mark.slow(except_for=["sensing", "auto", "map", "tv"])
def test_a_diverged_row_gets_a_status_and_spoils_no_other(solver, problem, prior, digits):
    y, operator = simulate(
        problem, digits[:4], **{"mask": "random"} if problem == "inpaint" else {}
    )
    healthy = solve(y, operator, prior, solver)
    y[1] = 3e38
    solution = solve(y, operator, prior, solver)
    assert [status == Status.DIVERGED for status in solution.status] == [False, True, False, False]
    assert solution.x.isfinite().all()
    assert psnr(solution.x, healthy.x)[[0, 2, 3]].min() > 80


def test_the_solution_describes_itself(prior, digits):
    y, operator = simulate("sensing", digits[:4])
    solution = solve(y, operator, prior, "map")
    torch.testing.assert_close(prior(solution.z), solution.x)
    torch.testing.assert_close(solution.residual, (y - operator(solution.x)).norm(dim=1))
    assert solution.status == (Status.CONVERGED,) * 4
    assert solution.steps.min() > 0


@pytest.mark.parametrize("solver", ["map", "gaussian"])
def test_known_pixels_are_kept_and_the_hole_is_ignored(solver, prior, digits):
    known = torch.arange(28).expand(28, 28) < 17
    blank = solve(digits[:4] * known, Mask(known), prior, solver)
    scribbled = solve(digits[:4].where(known, torch.nan), Mask(known), prior, solver)
    assert torch.equal(blank.x, scribbled.x)
    assert torch.equal(blank.x[..., known], digits[:4][..., known])


def test_one_seed_fixes_everything_and_the_global_generator_is_left_alone(prior, digits):
    state = torch.get_rng_state()
    y, operator = simulate("sensing", digits[:2])
    first, other, again = (solve(y, operator, prior, seed=seed).z for seed in (5, 6, 5))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_does_not_matter(mode, prior, digits):
    y, operator = simulate("sensing", digits[:2])
    with mode():
        inside = solve(y.clone(), type(operator)(operator.matrix.clone()), prior)
    assert torch.equal(inside.x, solve(y, operator, prior).x)


@pytest.mark.parametrize(
    ("solver", "options"), [("auto", {"samples": 2}), ("map", {}), ("tv", {"lam": [1, 0.1] * 4})]
)
@pytest.mark.slow(except_for=["auto", "tv"])
def test_batches_are_joined_whole_and_in_order(solver, options, prior, digits, monkeypatch):
    y, operator = simulate("inpaint", digits[:8], mask="random")
    whole = solve(y, operator, prior, solver, **options)
    monkeypatch.setattr("ganprior.solvers.solver.batches", lambda n, *_: torch.arange(n).split(3))
    joined = solve(y, operator, prior, solver, **options)
    assert (joined.status, joined.method) == (whole.status, whole.method)
    for name in "x", "z", "residual", "steps", "noise", "samples", "deviation":
        # A sampling chain can grow rounding to 1e-4.
        torch.testing.assert_close(getattr(joined, name), getattr(whole, name), atol=5e-4, rtol=0)


def gaussian_in_float64(y, operator, prior, lam):
    basis = torch.eye(prior.gaussian.mean.numel()).view(-1, *prior.image_shape)
    matrix = operator(basis).flatten(1).T.double().numpy()
    cross = matrix @ prior.gaussian.covariance_times(basis.double()).flatten(1).numpy()
    mean = prior.gaussian.mean.flatten().numpy()
    gain = np.linalg.solve(cross @ matrix.T + lam * np.eye(len(matrix)), cross)
    return (mean + (y.flatten(1).numpy() - matrix @ mean) @ gain).clip(0, 1)


@pytest.mark.parametrize("largest_dense", [0, 6000], ids=["iterated", "factorised"])
@pytest.mark.parametrize("problem", ["sensing", "denoise", "super-resolve"])
def test_gaussian_matches_the_closed_form(problem, largest_dense, colour_prior, random):
    y, operator = simulate(problem, torch.rand(3, *colour_prior.image_shape, generator=random))
    found = solve(y, operator, colour_prior, "gaussian", lam=0.01, largest_dense=largest_dense)
    expected = gaussian_in_float64(y, operator, colour_prior, 0.01)
    np.testing.assert_allclose(found.x.flatten(1), expected, atol=2e-3)


@pytest.mark.parametrize(("largest_dense", "decibels"), [(0, 62), (6000, 78)])
def test_zeros_and_ones_leave_gaussian_its_closed_form(
    largest_dense, decibels, prior, digits, random
):
    bits = Matrix(torch.rand(300, 784, generator=random) > 0.5)
    y = bits(digits[:3]) + 0.01 * torch.randn(3, 300, generator=random)
    found = solve(y, bits, prior, "gaussian", largest_dense=largest_dense).x
    expected = torch.tensor(gaussian_in_float64(y, bits, prior, 0.01**2)).float()
    assert psnr(found, expected.view_as(found)).min() > decibels


@pytest.mark.parametrize("solver", LINEAR_ONLY)
def test_linear_solvers_invert_a_complex_transform(solver, prior, digits):
    solution = solve(torch.fft.fft2(digits[:2]), torch.fft.fft2, prior, solver, lam=0.01)
    assert psnr(solution.x, digits[:2]).min() > 40


@pytest.mark.parametrize("solver", LINEAR_ONLY)
def test_linear_solvers_refuse_a_nonlinear_operator(solver, prior, digits):
    with pytest.raises(NotApplicable, match="needs a linear operator"):
        solve(digits[:1].square(), torch.square, prior, solver)
