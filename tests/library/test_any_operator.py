"""`auto` away from the problems that it was tuned on, against the simpler solvers."""

from dataclasses import replace

import pytest
import torch
from random_problems import random_problem
from skimage import data
from skimage.transform import resize
from trust import decibels, rivals

from ganprior import InputError, Problem, Status, load_prior, simulate, solve
from ganprior.operators import Fourier, Function, Identity, Mask, Matrix, blur
from ganprior.operators.fourier import line_mask
from ganprior.posterior.brightness import with_likely_brightness
from ganprior.posterior.conditioning import conditioned
from ganprior.posterior.model import Covariance, Linearisation, Posterior
from ganprior.posterior.noise_level import likeliest_noise, rounding_noise
from ganprior.posterior.outliers import find_outliers
from ganprior.runtime.dct import dct
from ganprior.solvers.levelling import level_brightness
from lightning_modules.evaluation.metrics import psnr

SENSING = Matrix.gaussian(200, 784)


@pytest.fixture(scope="module")
def photo():
    return load_prior("photo")


@pytest.fixture(scope="module")
def crop():
    return torch.tensor(data.camera()[120:152, 230:262])[None, None] / 255


def noisy(y, deviation, random):
    return y + deviation * torch.randn(y.shape, generator=random)


def gaussian_blur(sigma):
    bell = (-((torch.arange(-6, 7) / sigma) ** 2) / 2).exp()
    return blur(bell.outer(bell) / bell.sum() ** 2)


def ill_conditioned(rows, columns, random):
    rotation = torch.linalg.qr(torch.randn(rows, rows, generator=random)).Q
    return Matrix(rotation * torch.logspace(0, -3, rows) @ Matrix.gaussian(rows, columns).matrix)


@pytest.mark.parametrize("seed", [2, 60, 100])
def test_no_rival_wins_a_random_problem(seed, prior, digits):
    problem = random_problem(x := digits[seed : seed + 2], seed)
    best = max(scores.mean() for scores in rivals(problem, prior, x).values())
    assert decibels(solve(*problem.scaled(), prior).x, x).mean() > best


def test_thousands_of_rows_give_the_noise_and_beat_least_squares(prior, digits, random):
    x, operator = digits[:2], Matrix.gaussian(3000, 784)
    y = operator(x) + 0.005 * torch.randn(2, 3000, generator=random)
    solution = solve(y, operator, prior)
    fitted = torch.linalg.lstsq(operator.matrix, y.T).solution.T.reshape(x.shape).clamp(0, 1)
    assert solution.noise.tolist() == pytest.approx([0.005] * 2, rel=0.05)
    assert (psnr(solution.x, x) > psnr(fitted, x) + 3).all()


def test_k_space_from_a_function_is_not_taken_for_a_tall_matrix(prior, digits):
    """Its zeros make it longer than the image."""
    y, scan = simulate("mri", x := digits[:2])
    assert psnr(solve(3 * y, lambda x: 3 * scan(x), prior).x, x).min() > 36


def test_a_few_sparse_rows_of_ones_are_levelled(prior, digits, random):
    operator = Matrix(torch.rand(80, 784, generator=random) < 0.1)
    assert psnr(solve(operator(x := digits[:4]), operator, prior).x, x).mean() > 36.5


def test_a_saturating_sensor_does_not_lead_it_astray(prior, digits, random):
    def sensor(x):
        return SENSING(x).clamp(-0.2, 0.2)

    y = noisy(sensor(x := digits[1:3]), 0.01, random)
    ours, outline = (psnr(solve(y, sensor, prior, solver).x, x) for solver in ("auto", "map"))
    assert (ours > outline + 7).all()


def test_a_sensor_that_random_images_saturate_is_not_refused(prior, digits):
    Problem.of(digits[:1, 0, 0, :1], lambda x: x.mean((2, 3)).clamp(0.1, 0.2), prior)
    with pytest.raises(InputError, match="no gradient"):
        Problem.of(digits[:1], torch.round, prior)


@pytest.mark.parametrize("noise", ["gaussian", "impulse"])
def test_outliers_are_left_out(noise, prior, digits):
    y, operator = simulate("denoise", x := digits[:1], noise=0.01, noise_kind="impulse", share=0.1)
    solution = solve(y, operator, prior, noise=noise)
    assert psnr(solution.x, x).mean() > 25 and solution.noise.max() < 0.03
    torch.testing.assert_close(solution.residual, (y - solution.x).flatten(1).norm(dim=1))


def test_outliers_in_one_image_leave_the_others_alone(prior, digits):
    y = SENSING(digits[:2])
    spoiled = y.clone()
    spoiled[1, ::12] += 4
    clean, found = (solve(each, SENSING, prior).x for each in (y, spoiled))
    torch.testing.assert_close(clean[0], found[0], atol=1e-3, rtol=0)
    assert psnr(found, digits[:2])[1] > 40


@pytest.mark.slow
def test_a_dead_detector_and_a_wild_value_hardly_harm_a_slice(photo, crop):
    y, operator = simulate("ct", crop, views=20, noise=0.05)
    spoiled = y.clone()
    spoiled[..., 20, :], spoiled[..., 30, 3] = 0, 60
    plain, found = (solve(each, operator, photo) for each in (y, spoiled))
    assert psnr(found.x, crop) > psnr(plain.x, crop) - 2
    assert found.noise.item() == pytest.approx(0.05, rel=0.3)


def test_levelling_puts_no_clean_measurement_where_one_was_left_out(photo, crop, random):
    operator, kept = (
        Matrix(torch.rand(200, 1024, generator=random) > 0.5),
        torch.arange(200) % 16 != 3,
    )
    problem = Problem.of(operator(crop), operator, photo, crop.shape[1:]).weighted(kept[None])
    assert torch.equal(level_brightness(problem, scattered=True).y[0] != 0, kept)


def test_a_stroke_that_was_missed_is_no_outlier(prior, digits):
    y, operator = simulate("super-resolve", x := digits[:1])
    problem, mild = Problem.of(y, operator, prior), torch.zeros_like(y)
    mild[..., 3, 3] = 0.25
    matter = [find_outliers(replace(problem, y=y + size * mild), x)[1] for size in (1, 4)]
    assert matter == [False, True]


def test_map_bears_impulses_best_when_told(prior, digits):
    y, operator = simulate("sensing", x := digits[:8], m=200, noise_kind="impulse", share=0.2)
    gaussian, impulse = (
        psnr(solve(y, operator, prior, "map", noise=noise).x, x).mean()
        for noise in ("gaussian", "impulse")
    )
    assert impulse > gaussian + 4


@pytest.mark.parametrize(("solver", "gain"), [("map", 0.3), ("auto", 0.7)])
def test_counts_are_better_taken_as_counts(solver, gain, prior, digits, random):
    x = digits[:2] if solver == "auto" else prior(torch.randn(16, 20, generator=random))
    y, operator = simulate("denoise", x, noise_kind="poisson", peak=10)
    told = solve(y.long(), operator, prior, solver, noise="poisson")
    assert psnr(told.x, x).mean() > psnr(solve(y, operator, prior, solver).x, x).mean() + gain


def test_few_photons_keep_their_brightness(photo):
    x = torch.tensor([0.02, 0.3, 0.9]).view(3, 1, 1, 1).expand(-1, 1, 48, 48)
    y, operator = simulate("denoise", x, noise_kind="poisson", peak=10)
    assert y.var((1, 2, 3)) == pytest.approx([0.2, 3, 9], rel=0.15)
    found = solve(y, operator, photo, noise="poisson").x
    assert found.mean((1, 2, 3)) == pytest.approx(y.mean((1, 2, 3)) / 10, abs=0.006)
    assert found.std((1, 2, 3)).max() < 0.04  # From 0.3.


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x, p: solve(x - 1, Identity(), p, noise="poisson"), "never negative"),
        (lambda x, p: solve(x, Identity(), p, noise="laplace"), "noise model"),
        (lambda x, p: solve(*simulate("dequantize", x), p, noise="impulse"), "no unknowns"),
        (lambda x, p: simulate("sensing", x, noise_kind="poisson"), "T\\(x\\) ≥ 0"),
        (lambda x, p: simulate("denoise", x, peak=5), "needs noise_kind=poisson"),
        (lambda x, p: simulate("denoise", x, noise_kind="impulse", share=2), "at most 1"),
        (lambda x, p: simulate("denoise", x, noise_kind="pink"), "noise_kind"),
    ],
)
def test_a_noise_model_that_cannot_apply_is_refused(call, words, prior, digits):
    with pytest.raises(InputError, match=words):
        call(digits[:1], prior)


@pytest.mark.parametrize(("problem", "scale"), [("deblur", 1e-4), ("inpaint", 1e4), ("ct", 1e-4)])
@pytest.mark.slow(except_for=["deblur", "inpaint"])
def test_the_scale_changes_only_the_noise(problem, scale, photo, crop):
    crop = crop[..., :20, :20]
    y, operator = simulate(problem, crop)
    plain = solve(y, lambda x: operator(x), photo, shape=crop.shape[1:])
    scaled = solve(scale * y, lambda x: scale * operator(x), photo, shape=crop.shape[1:])
    assert psnr(scaled.x, plain.x) > 50
    assert scaled.noise / scale == pytest.approx(plain.noise, rel=0.02, abs=1e-4)


@pytest.mark.parametrize("solver", ["auto", "map"])
def test_y_on_another_scale_is_a_misfit(solver, prior, digits):
    y = SENSING(digits[:3]) * torch.tensor([[1 / 255], [1], [255]])
    status = solve(y, SENSING, prior, solver).status
    assert status == (Status.MISFIT, Status.CONVERGED, Status.MISFIT)
    y, mask = simulate("inpaint", digits[:1], mask="random", noise=0)
    assert solve(255 * y, mask, prior, solver).status == (Status.MISFIT,)


def test_overwhelming_noise_leaves_the_priors_guess(prior, digits):
    y, operator = simulate("sensing", x := digits[:2], noise=10)
    assert psnr(solve(y, operator, prior).x, x).min() > 9


def test_a_search_that_ran_out_of_steps_says_so(prior, digits):
    assert solve(SENSING(digits[:1]), SENSING, prior, steps=2).status == (Status.STEP_LIMIT,)


def test_an_operator_that_is_blind_to_brightness_leaves_the_usual_one(prior, digits):
    def low_frequencies(x):
        return dct(x)[..., :17, :17].flatten(1)[:, 1:]

    y = low_frequencies(x := digits[:4])
    assert psnr(solve(y, low_frequencies, prior, "tv").x, x).mean() > 22
    assert Status.MISFIT not in solve(y, low_frequencies, prior).status


def test_a_matrix_of_zeros_and_ones_for_each_image_ignores_the_batch(prior, digits, random):
    shares = torch.tensor([0.5, 0.02])[:, None, None]
    bits = (torch.rand(2, 150, 784, generator=random) < shares).float()
    operator = Function(lambda x, own: (own @ x.flatten(1)[..., None])[..., 0], bits)
    y = operator(x := digits[:2])
    together = psnr(solve(y, operator, prior).x, x)
    for row in torch.arange(2).split(1):
        alone = psnr(solve(y[row], operator.take(row), prior).x, x[row])
        assert alone == pytest.approx(together[row], abs=0.5)


def test_ill_conditioning_costs_nothing_on_clean_data(photo, crop, random):
    found, expected = (
        psnr(solve(each(crop), each, photo, shape=crop.shape[1:]).x, crop)
        for each in (ill_conditioned(300, 1024, random), Matrix.gaussian(300, 1024))
    )
    assert found > expected - 0.5


def test_clean_data_give_detail_that_a_blur_has_all_but_removed(photo, crop):
    y = (operator := gaussian_blur(1))(crop)
    assert psnr(solve(y, operator, photo).x, crop) > 50


def test_a_clean_wide_blur_is_undone_where_the_prior_has_blank_pixels(prior, digits):
    y = (operator := gaussian_blur(2.5))(x := digits[:2])
    found = solve(y, operator, prior)
    assert "misfit" not in found.status
    assert psnr(found.x, x).min() > 46


def test_a_kernel_of_both_signs_is_not_taken_for_a_blur(photo, crop, random):
    operator = blur(torch.tensor([[0.9, -0.7, 0.1], [-0.2, 0.6, -0.8], [0.5, 0.1, -0.4]]), "valid")
    y = noisy(operator(crop), 0.02, random)
    ours, linear = (
        psnr(solve(y, operator, photo, shape=crop.shape[1:], **options).x, crop)
        for options in ({}, {"solver": "gaussian", "lam": 0.02**2})
    )
    assert ours > linear


@pytest.mark.parametrize(
    ("sensor", "inverse", "lead"),
    [
        (lambda x: torch.cat([x, (4 * x).clamp(max=1)], 1), lambda y: y[:, :1], 4.5),
        (torch.log, torch.exp, 1),
    ],
    ids=["two exposures", "logarithm"],
)
def test_a_nonlinear_sensor_is_undone_better_than_by_its_inverse(
    sensor, inverse, lead, photo, crop, random
):
    y = noisy(sensor(crop), 0.03, random)
    found = solve(y, sensor, photo, shape=crop.shape[1:])
    assert psnr(found.x, crop) - psnr(inverse(y), crop) > lead


def test_a_tall_step_is_the_gaussian_update(photo, crop, random):
    matrix, x = torch.randn(150, 64, generator=random) / 12, crop[..., :8, :8]
    problem = Problem.of(noisy(Matrix(matrix)(x), 0.1, random), Matrix(matrix), photo, (1, 8, 8))
    posterior = Posterior.of(problem, photo, None)
    near = Linearisation(posterior, posterior.start)
    covariance = posterior.covariance(torch.ones(1, 1))
    cross = torch.cat([covariance.times(row[None]) for row in matrix])
    expected = near.residual() @ (matrix @ cross.T + 0.01 * torch.eye(150)).inverse() @ cross
    found = near.explain(covariance, torch.tensor([[0.01]]), near.residual(), steps=20)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_a_flattened_image_is_solved_as_an_image(photo, crop, random):
    y = noisy((operator := gaussian_blur(1))(crop), 0.02, random)
    flat = solve(y.flatten(1), lambda x: operator(x).flatten(1), photo, shape=crop.shape[1:])
    torch.testing.assert_close(flat.x, solve(y, operator, photo).x, atol=1e-3, rtol=0)


def test_strokes_between_gaps_are_not_taken_for_noise(photo, digits, random):
    page = torch.nn.functional.interpolate(digits[:9], 12).round().view(3, 3, 12, 12)
    page = page.transpose(1, 2).reshape(1, 1, 36, 36)
    mask = Mask(torch.rand(36, 36, generator=random) < 0.8)
    assert torch.equal(mask(solve(mask(page), mask, photo).x), mask(page))


def test_rounding_is_noticed_but_not_in_a_drawing(photo, crop):
    blurred, drawing = gaussian_blur(1)(crop), (crop > 0.3).float()
    y = torch.cat([(blurred / 0.07).round() * 0.07, blurred, drawing, drawing / 2])
    y[3, :, 0] = 0.25  # A third level, as shrinking leaves at an edge.
    found = rounding_noise(Problem.of(y, Identity(), photo))
    assert found.tolist() == pytest.approx([(y[0] - blurred).std().item(), 0, 0, 0], rel=0.1)


@pytest.mark.slow
def test_a_mask_among_other_operators_ignores_the_batch(prior, digits, random):
    weights = torch.rand(2, 1, 28, 28, generator=random)
    weights[1] = weights[1] > 0.5
    operator = Function(torch.mul, weights)
    y = operator(digits[:2])
    together, alone = (
        solve(y, operator, prior),
        solve(y[1:], operator.take(torch.tensor([1])), prior),
    )
    torch.testing.assert_close(together.x[1:], alone.x, atol=1e-3, rtol=0)


def test_a_faces_detail_tells_of_its_brightness(random):
    faces = load_prior("celeba-dcgan")
    x = faces(torch.randn(16, faces.latent_dim, generator=random)) / 2 + 0.25
    problem = Problem.of(x.diff(dim=2), lambda x: x.diff(dim=2), faces)
    usual = x + (faces.gaussian.mean - x).mean((2, 3), keepdim=True)
    with torch.no_grad():
        found = with_likely_brightness(Posterior.of(problem, faces, None), usual.flatten(1))
    assert psnr(found.view_as(x), x).mean() > psnr(usual, x).mean() + 1


def test_back_projection_takes_counts(photo, crop):
    counts, operator = simulate("ct", crop, noise_kind="poisson", peak=1e7)
    plain = solve(*simulate("ct", crop, noise=0), photo, "fbp").x
    assert psnr(solve(counts, operator, photo, "fbp").x, plain) > 50


def test_preconditioned_steps_reach_the_exact_solution(photo, crop, random):
    operator = ill_conditioned(100, 1024, random)
    plain = Posterior.of(Problem.of(operator(crop), operator, photo, crop.shape[1:]), photo, None)
    gram, b = operator.matrix.double() @ operator.matrix.double().T, operator(crop)
    exact = torch.linalg.solve(gram + 1e-4 * torch.eye(100), b[0].double())
    errors = [
        (Linearisation(p, p.start).solve(Covariance(), torch.tensor([[1e-4]]), b) - exact).norm()
        for p in (conditioned(plain), replace(plain, gram=None))
    ]
    assert errors[0] < 0.01 * exact.norm() and errors[1] > 0.5 * exact.norm()


@pytest.mark.parametrize(("problem", "noise"), [("ct", 0.3), ("mri", 0.03), ("sensing", 1.0)])
def test_the_gaussian_model_finds_noise_that_the_data_determine(problem, noise, photo, crop):
    y, operator = simulate(problem, crop, noise=noise, **{"m": 600} if problem == "sensing" else {})
    posterior = conditioned(Posterior.of(Problem.of(y, operator, photo, (1, 32, 32)), photo, None))
    expected = noise / 2**0.5 if y.is_complex() else noise
    with torch.no_grad():
        found = likeliest_noise(Linearisation(posterior, posterior.start))
    assert found.item() == pytest.approx(expected, rel=0.25)


def test_the_noise_in_a_sinogram_of_strong_outlines_is_found(photo):
    x = torch.tensor(resize(data.shepp_logan_phantom(), (128, 128)))[None, None]
    y, operator = simulate("ct", x, views=20, noise=0.5)
    posterior = conditioned(Posterior.of(Problem.of(y, operator, photo), photo, None))
    with torch.no_grad():
        found = likeliest_noise(Linearisation(posterior, posterior.start))
    assert found.item() == pytest.approx(0.5, rel=0.25)


@pytest.mark.parametrize("denoiser", [True, False])
def test_the_noise_under_a_strong_blur_is_found(denoiser, prior, digits, random):
    y = noisy(gaussian_blur(2)(digits[:2]), 0.01, random)
    solution = solve(y, gaussian_blur(2), prior if denoiser else prior.with_parts(denoiser=None))
    assert solution.noise == pytest.approx([0.01, 0.01], rel=0.2)


@pytest.mark.parametrize(("options", "loss"), [({"mask": "radial"}, 0.7), ({"coils": 4}, 2.5)])
@pytest.mark.slow(except_for=["options1"])
def test_the_phase_of_a_scan_is_found(options, loss, prior, digits):
    y, operator = simulate("mri", x := digits[:1], **options)
    assert operator.calibrated(y, x.shape[1:]) is operator
    turned = y * torch.tensor(1j).exp(), simulate("mri", x, phase=1.0, **options)[0]
    scans = torch.cat([y, *turned])
    plain, *others = psnr(solve(scans, operator, prior).x, x.expand(3, -1, -1, -1))
    assert min(others) > plain - loss


def test_the_noise_is_found_under_a_phase(photo, random):
    """The two halves of k-space then nearly repeat each other."""
    x = torch.tensor(resize(data.camera(), (48, 48))).float()[None, None]
    wave = torch.linspace(-2, 2, 48).sin()
    image = torch.polar(x, wave.outer(wave)[None, None])
    scan = Fourier(line_mask(48, 48, 0.5, random))
    y = scan(torch.cat([image.real, image.imag], 1))
    y = y + 0.01 * torch.randn(y.shape, generator=random, dtype=y.dtype) * 2**0.5
    posterior = Posterior.of(Problem.of(y, scan, photo).calibrated(), photo, None)
    found = likeliest_noise(Linearisation(posterior, posterior.start))
    assert 0.009 < found.item() < 0.016  # What the phase misses counts as noise too.


def test_a_planted_phase_comes_back(crop):
    y, operator = simulate("mri", crop, share=1.0, noise=0)
    down, across = torch.linspace(-1, 1, 32)[:, None], torch.linspace(-1, 1, 32)
    turn = (1j * (2 + 5 * down - 3 * across**2 + down * across**3)).exp()
    y = replace(operator, coils=turn[None])(crop)
    torch.testing.assert_close(
        operator.calibrated(y, (1, 32, 32)).coils[0, 0], turn, atol=0.01, rtol=0
    )


@pytest.mark.parametrize("huge", [[1e4], [-9999.0, 9999.0]])
def test_a_huge_value_is_no_step_of_rounding(huge, prior, digits):
    y, operator = simulate("sensing", digits[:1], m=200)
    rounded = (y / 0.05).round() * 0.05
    y[0, : len(huge)] = torch.tensor(huge)
    noise = rounding_noise(Problem.of(torch.cat([y, rounded]), operator, prior))
    assert noise == pytest.approx([0, 0.05 / 12**0.5], abs=1e-5)


def test_a_prior_without_a_denoiser_does_not_take_detail_for_noise(prior, digits):
    y, operator = simulate("sensing", x := digits[:4], m=500, noise=0.01)
    solution = solve(y, operator, prior.with_parts(denoiser=None))
    assert solution.noise.max() < 0.02
    assert psnr(solution.x, x).min() > 30
