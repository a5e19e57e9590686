from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d, conv2d, interpolate

from ganprior import InputError, Problem, Status, simulate, solve
from ganprior.operators import Function, Identity, LinearParametric, Mask, Matrix, blur
from ganprior.posterior.misfit import could_be_halved
from ganprior.posterior.model import Linearisation, Posterior
from ganprior.posterior.vamp import is_incoherent
from lightning_modules.evaluation.metrics import all_metrics, coverage, psnr


@pytest.fixture(scope="module")
def bare(prior):
    return prior.with_parts(denoiser=None)


def posterior_at(x, operator, prior):
    problem = Problem.of(operator(x), operator, prior)
    return replace(Posterior.of(problem, prior, None), start=x.flatten(1))


def scores(solution, truth):
    return np.mean(all_metrics(solution.x, truth)[:2], 1)


@pytest.mark.parametrize(("m", "decibels"), [(25, 20.5), (50, 28.5), (100, 37.5), (200, 46.9)])
def test_real_digits_come_back_and_agree_with_the_measurements(m, decibels, prior, digits):
    y, operator = simulate("sensing", digits[:16], m=m)
    solution = solve(y, operator, prior)
    assert psnr(solution.x, digits[:16]).mean() > decibels
    assert (y - operator(solution.x)).norm(dim=1).median() < 0.1  # The noise's length.


@pytest.mark.parametrize(
    ("problem", "decibels", "rivals"),
    [
        ("denoise", 31.1, ["map", "tv"]),
        ("inpaint", 17.1, ["map", "gaussian"]),
        ("super-resolve", 20.6, ["map", "gaussian"]),
        ("deblur", 35.5, ["gaussian", "tv"]),
        ("dequantize", 29.0, ["map", "gaussian"]),
        ("sinusoid", 37.1, ["map"]),
        ("sigmoid", 31.1, ["map"]),
        ("phase-retrieval", 28.4, ["map"]),
        ("mri", 39.4, ["map", "tv"]),
        ("modulo", 24.2, ["map"]),
    ],
)
@pytest.mark.slow(except_for=["inpaint", "phase-retrieval", "mri"])
def test_it_is_first_in_psnr_and_ssim(problem, decibels, rivals, prior, digits):
    y, operator = simulate(problem, digits[:12])
    ours = scores(solve(y, operator, prior), digits[:12])
    assert ours[0] > decibels
    for rival in rivals:
        assert (ours > scores(solve(y, operator, prior, rival), digits[:12])).all()


def _matrix(rows, random):
    return torch.randn(rows, 784, generator=random)


SENSING = Matrix.gaussian(150, 784)
UNSEEN = {
    "zeros and ones": lambda random: Matrix(_matrix(150, random) > 0),
    "a thousand times larger": lambda random: Matrix(100 * _matrix(150, random)),
    "uneven rows": lambda random: Matrix(
        _matrix(150, random) * torch.logspace(-2, -1, 150)[:, None]
    ),
    "row and column sums": lambda _: lambda x: torch.cat([x.sum(2), x.sum(3)], 2) / 10,
    "an edge filter": lambda _: (
        lambda x: conv2d(x, torch.tensor([[[[1.0, -1], [0, 0]]]]), stride=2)
    ),
    "a large offset": lambda _: lambda x: SENSING(x) + 50,
    "a root": lambda _: lambda x: avg_pool2d(x, 2).sqrt(),
    "a logarithm": lambda _: lambda x: (x[..., ::2, :] + 0.05).log() / 3,
}


@pytest.mark.parametrize("name", UNSEEN)
@pytest.mark.slow(except_for=["uneven rows", "a root"])
def test_a_users_operator_needs_no_tuning(name, prior, digits, random):
    operator = UNSEEN[name](random)
    y = operator(digits[:8])
    y = y + 0.02 * y.std() * torch.randn(y.shape, generator=random)
    ours, generated = (psnr(solve(y, operator, prior, s).x, digits[:8]) for s in ("auto", "map"))
    assert ours.mean() > generated.mean() + (name != "row and column sums")


@pytest.mark.parametrize("solver", ["auto", "gaussian"])
@pytest.mark.slow
def test_zeros_and_ones_measure_as_well_as_signs(solver, faces, unseen_faces, random):
    x = unseen_faces[:1]
    bits = torch.rand(600, x.numel(), generator=random) > 0.5
    zeros, signs = (Matrix(each) for each in (bits, bits.float() - 0.5))
    found, expected = (psnr(solve(each(x), each, faces, solver).x, x) for each in (zeros, signs))
    assert found > expected - 0.5


@pytest.mark.slow
def test_an_unknown_gain_on_zeros_and_ones_is_still_estimated(prior, random):
    x, bits = prior(torch.randn(3, 20, generator=random)), Matrix(_matrix(300, random) > 0)
    blind = LinearParametric(lambda x, gain: gain * bits(x), torch.ones(1))
    assert solve(2 * bits(x), blind, prior).alpha.median() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("noise", [0.02, 0.07, 0.3])
@pytest.mark.parametrize("problem", ["denoise", "deblur"])
def test_the_noise_level_is_found(problem, noise, prior, digits):
    solution = solve(*simulate(problem, digits[:4], noise=noise), prior)
    assert solution.noise.median() == pytest.approx(noise, rel=0.15)


def test_noise_that_was_clipped_on_saving_is_removed_too(prior, digits):
    y, operator = simulate("denoise", digits[:8])
    whole, clipped = (solve(each, operator, prior) for each in (y, y.clamp(0, 1)))
    assert Status.MISFIT not in clipped.status
    assert psnr(clipped.x, digits[:8]).mean() > psnr(whole.x, digits[:8]).mean() - 1


def test_clean_known_pixels_are_kept_and_noisy_ones_cleaned(prior, digits):
    y, mask = simulate("inpaint", digits[:6], mask="random", noise=0)
    for operator in mask, Function(torch.mul, mask.known.float()):
        assert torch.equal(mask(solve(y, operator, prior).x), y)
    y, mask = simulate("inpaint", digits[:4], noise=0.15)
    cleaned, kept = (mask(solve(y, mask, prior, solver).x) for solver in ("auto", "map"))
    assert (psnr(cleaned, mask(digits[:4])) > psnr(kept, mask(digits[:4])) + 3).all()


@pytest.mark.slow
def test_the_denoiser_improves_the_kernel_and_the_mixture(prior, digits):
    y, told = simulate("blind-deblur", digits[:2])
    kernels = simulate("deblur", digits[:2])[1].per_image
    quick = {"restarts": 4, "steps": 60}
    ours, generated = (solve(y, told, prior, solver, **quick).alpha for solver in ("auto", "map"))
    assert (ours - kernels).norm() < 0.4 * (generated - kernels).norm()
    pairs = digits[:8].unflatten(0, (4, 2))
    y, told = simulate("blind-separate", pairs)
    ours, generated = (scores(solve(y, told, (prior, prior), s), pairs) for s in ("auto", "map"))
    assert ours[0] > generated[0] + 3


@pytest.mark.parametrize("m", [50, 400])
@pytest.mark.slow(except_for=["50"])
def test_a_prior_with_no_denoiser_still_beats_its_generator(m, bare, digits):
    y, operator = simulate("sensing", digits[:16], m=m)
    found = [scores(solve(y, operator, bare, s), digits[:16]) for s in ("auto", "map", "gaussian")]
    assert found[0][0] > max(found[1][0], found[2][0])


@pytest.mark.parametrize("problem", ["sensing", "inpaint"])
def test_samples_are_plausible_and_intervals_hold_the_truth(problem, prior, digits):
    y, operator = simulate(problem, digits[:4])
    solution = solve(y, operator, prior, samples=3)
    assert torch.equal(solution.x, solve(y, operator, prior).x)
    assert solution.samples.shape == (4, 3, 1, 28, 28)
    first, second = solution.samples[:, 0], solution.samples[:, 1]
    assert (first - second).flatten(1).norm(dim=1).min() > 0.1
    assert (y - operator(first)).flatten(1).norm(dim=1).median() < 0.3
    assert 0.85 < coverage(solution.x, solution.deviation, digits[:4]).mean() < 0.995
    error = (solution.x - digits[:4]).abs().flatten()
    assert np.corrcoef(error, solution.deviation.flatten())[0, 1] > 0.5


@pytest.mark.parametrize("samples", [-1, 1.5, True, 10**6])
def test_a_bad_count_of_samples_is_refused(samples, prior, digits):
    with pytest.raises(InputError, match="samples must be"):
        solve(digits[:1], Identity(), prior, samples=samples)


@pytest.mark.parametrize("problem", ["denoise", "inpaint", "super-resolve", "deblur"])
@pytest.mark.slow(except_for=["denoise"])
def test_a_digit_does_not_fit_the_face_prior(problem, faces, digits):
    x = interpolate(digits[1:3], 64, mode="bilinear").expand(-1, 3, -1, -1)
    y, operator = simulate(problem, x)
    solution = solve(y, operator, faces)
    assert solution.status == (Status.MISFIT,) * 2
    assert (psnr(solution.x, x) > psnr(solve(y, operator, faces, "tv").x, x) - 0.01).all()


@pytest.mark.parametrize("problem", ["sensing", "denoise", "super-resolve"])
def test_what_the_denoiser_refuses_falls_back_on_tv(problem, prior, digits):
    y, operator = simulate(problem, 1 - digits[:3])
    solution = solve(y, operator, prior)
    assert solution.status == (Status.MISFIT,) * 3
    ours, tv = (psnr(s.x, 1 - digits[:3]) for s in (solution, solve(y, operator, prior, "tv")))
    assert (ours > tv - 0.1).all()  # Its λ follows the operator's gain, which a probe estimates.


def test_tv_is_spared_only_where_no_image_halves_the_residual(prior, digits):
    """Under the identity, the nearest image is y clipped."""
    scales = torch.tensor([1, 1.1, 1.3, 4, 255])[:, None, None, None]
    y, x = scales * digits[:1], torch.zeros(5, 1, 28, 28)
    expected = 2 * (y - y.clamp(0, 1)).flatten(1).norm(dim=1) < y.flatten(1).norm(dim=1)
    assert could_be_halved(Problem.of(y, Identity(), prior), x).tolist() == expected.tolist()
    assert expected.any() and not expected.all()


def test_only_incoherent_operators_get_message_passing(prior, digits, random):
    even = Identity(), Matrix.gaussian(25, 784), Matrix(_matrix(300, random) > 0)
    uneven = Mask(torch.rand(28, 28, generator=random) > 0.5), blur(torch.ones(3, 3) / 9)
    found = [
        bool(is_incoherent(posterior_at(digits[:1], each, prior))) for each in (*even, *uneven)
    ]
    assert found == [True, True, True, False, False]


class _WithoutSecondDerivative(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.x = x.detach().numpy()
        return x.sin()

    @staticmethod
    def backward(context, gradient):
        return torch.from_numpy(gradient.detach().numpy() * np.cos(context.x))


@pytest.mark.parametrize("sine", [torch.sin, _WithoutSecondDerivative.apply])
def test_the_linearisation_matches_the_derivative(sine, prior, random):
    x = 0.1 + 0.8 * torch.rand(2, 1, 28, 28, generator=random)
    v = torch.randn(2, 784, generator=random)
    near = Linearisation(posterior_at(x, sine, prior), x.flatten(1))
    for product in near.times(v), near.transposed(v):
        torch.testing.assert_close(product, v * x.flatten(1).cos(), atol=0.01, rtol=0)


def test_the_wiener_filter_is_near_the_closed_form(colour_prior, random):
    gaussian, basis = colour_prior.gaussian, torch.eye(432).view(-1, 3, 12, 12)
    covariance = gaussian.covariance_times(basis).flatten(1).double()
    x = torch.randn(4, 3, 12, 12, generator=random)
    exact = torch.linalg.solve(
        covariance + 0.09 * torch.eye(432), covariance @ x.flatten(1).T.double()
    )
    found = gaussian.wiener(x, torch.full((4,), 0.3)).flatten(1)
    assert (found - exact.T).norm() < 0.1 * exact.norm()


@pytest.mark.parametrize(
    ("problem", "most"), [("denoise", 6), ("sensing", 24), ("super-resolve", 40)]
)
def test_a_linear_problem_takes_few_passes_and_few_steps(problem, most, prior, digits):
    def counting(noisy, sigma):
        passes.append(len(noisy))
        return prior.denoiser(noisy, sigma)

    passes = []
    # Shrunk, the third digit seems to hold an outlier, and is solved twice. About 1 in 50 does.
    solution = solve(*simulate(problem, digits[3:7]), prior.with_parts(denoiser=counting))
    assert sum(passes) <= 4 * most
    assert solution.steps.float().mean() < 40 and Status.MISFIT not in solution.status


def test_an_option_of_the_search_gives_maps_own_z(prior, digits):
    y, operator = simulate("sensing", digits[:1])
    found, searched = (solve(y, operator, prior, s, steps=60).z for s in ("auto", "map"))
    assert torch.equal(found, searched)


def test_asking_for_the_history_changes_nothing(prior, digits):
    y, operator = simulate("denoise", digits[:2])
    plain, traced = (solve(y, operator, prior, history=each) for each in (False, True))
    assert torch.equal(plain.z, traced.z) and torch.equal(plain.x, traced.x)
    assert traced.history.isfinite().all()


@pytest.fixture
def unseen_faces(faces, random):
    return faces(torch.randn(2, faces.latent_dim, generator=random)).roll(1, 3) ** 1.3


@pytest.mark.slow
def test_two_levels_do_not_exaggerate_the_contrast(faces, unseen_faces):
    x = unseen_faces[:1]
    assert psnr(solve(*simulate("dequantize", x, levels=2), faces).x, x) > 25


def test_the_noise_under_a_wide_blur_is_found(faces, unseen_faces, random):
    bell = torch.signal.windows.gaussian(25, std=4)
    operator = blur(torch.outer(bell, bell) / bell.sum() ** 2)
    y = operator(unseen_faces) + 0.01 * torch.randn(unseen_faces.shape, generator=random)
    assert solve(y, operator, faces).noise.tolist() == pytest.approx([0.01] * 2, rel=0.1)


def test_the_mean_images_error_is_not_taken_for_noise(faces, unseen_faces):
    y, operator = simulate("super-resolve", unseen_faces, noise=0.01)
    assert solve(y, operator, faces.with_parts(generator=None)).noise.max() < 0.012
