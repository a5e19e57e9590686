"""What makes the default search quick must not change what it finds."""

from copy import deepcopy
from dataclasses import dataclass

import pytest
import torch

from ganprior import load_prior, simulate, solve
from ganprior.architecture import KINDS, Architecture
from ganprior.operators import Function, Identity, Magnitude, Matrix, Operator
from ganprior.priors import Prior, save_prior
from ganprior.priors.curvature import measure_inverse_curvature
from ganprior.priors.folding import folded
from ganprior.priors.networks import new_discriminator, new_encoder, new_generator
from ganprior.problem import Problem
from ganprior.runtime.rows import differentiate
from ganprior.solvers import starts
from lightning_modules.evaluation.metrics import psnr


def value_and_slope(network, point):
    def weighed(point):
        output = network(point).reshape(len(point), -1)
        return (output * torch.linspace(1, 2, output.shape[1]).sin()).sum(1)

    return network(point), differentiate(weighed, point)[1]


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.2)])
@pytest.mark.parametrize("kind", KINDS)
def test_folded_networks_are_pytorchs(kind, dtype, error, random):
    torch.manual_seed(0)
    shape = Architecture(kind, 6, 2, 20, 8 if kind in ("dcgan", "resnet") else 200, True)
    generator, z = new_generator(shape), torch.randn(5, 6, generator=random)
    torch.optim.swa_utils.update_bn([torch.randn(64, 6)], generator)
    x = torch.rand(8, *shape.image_shape, generator=random)
    prior = Prior(
        generator=generator, discriminator=new_discriminator(shape), encoder=new_encoder(shape)
    )
    before, quick = deepcopy(prior.state_dict()), folded(prior, dtype)
    for name, point in ("generator", z), ("discriminator", x), ("encoder", x):
        found, expected = (value_and_slope(getattr(p, name), point) for p in (quick, prior))
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours - theirs).norm() < error * theirs.norm()
    torch.testing.assert_close(prior.state_dict(), before, rtol=0, atol=0)


def test_a_prepared_matrix_multiplies_by_its_own_adjoint(random):
    matrix, u = torch.randn(30, 50, generator=random), torch.randn(3, 30, generator=random)
    torch.testing.assert_close(
        Matrix(matrix).prepared().times_own_adjoint(u), u @ matrix @ matrix.T, atol=1e-3, rtol=0
    )
    assert Matrix(matrix.T).prepared().times_own_adjoint is None  # It would be larger than A.


def test_the_stored_curvature_is_the_mean_of_whole_jacobians(prior, random):
    z = torch.randn(200, 20, generator=random)
    jacobians = torch.func.vmap(torch.func.jacfwd(lambda z: prior(z[None]).flatten()))(z)
    curvature = (jacobians.mT @ jacobians).mean(0)
    raw, evened = (
        torch.linalg.eigvals(m).real for m in (curvature, prior.inverse_curvature @ curvature)
    )
    assert evened.max() / evened.min() < 3 < 100 < raw.max() / raw.min()
    torch.testing.assert_close(
        measure_inverse_curvature(prior), prior.inverse_curvature, atol=0.02, rtol=0.02
    )


def test_a_prior_with_no_encoder_or_curvature_opens_and_solves(prior, digits, tmp_path):
    bare = prior.with_parts(encoder=None, inverse_curvature=None)
    save_prior(bare, tmp_path / "bare.safetensors")
    bare = load_prior(tmp_path / "bare.safetensors")
    y, operator = simulate("sensing", digits[:20], m=200)
    whole, found = (psnr(solve(y, operator, p, "asim").x, digits[:20]) for p in (prior, bare))
    assert bare.inverse_curvature is None and found.mean() > whole.mean() - 0.5


@pytest.mark.parametrize("problem", ["sensing", "deblur", "super-resolve"])
def test_the_encoder_starts_nearer_than_the_bank(problem, prior, digits):
    posed = Problem.of(*simulate(problem, digits[:30]), prior)
    encoded, banked = (
        psnr(prior(start(posed, prior, 1)[:, 0]), digits[:30]).mean()
        for start in (starts.from_encoder, starts.from_bank)
    )
    assert encoded > banked + 1


def test_each_images_own_gain_is_measured_in_parts(prior, monkeypatch):
    monkeypatch.setattr("ganprior.runtime.batching.CPU_VALUES", 2 * 784)
    factors = torch.arange(1.0, 6)
    operator = Function(torch.mul, factors.view(-1, 1, 1, 1))
    posed = Problem.of(torch.zeros(5, 1, 28, 28), operator, prior)
    torch.testing.assert_close(starts.gain(posed, prior), factors**2)


def test_only_even_linear_operators_are_started_by_the_encoder(prior, digits, random):
    def verdicts(operator):
        return starts.can_encode(Problem.of(operator(digits[:2]), operator, prior), prior).tolist()

    matrix = Matrix.gaussian(100, 784)
    assert verdicts(matrix) == [True, True]
    assert verdicts(Magnitude(matrix)) == verdicts(Matrix(matrix.matrix > 0)) == [False, False]


def test_rows_with_even_and_uneven_operators_share_a_batch(prior, digits):
    matrix = Matrix.gaussian(100, 784).matrix
    offsets = torch.tensor([[0.0], [0.1], [0.0]])
    operator = Function(lambda x, c: x.flatten(1) @ matrix.T + c * x.sum((2, 3)), offsets)
    y = operator(digits[:3])
    assert starts.can_encode(Problem.of(y, operator, prior), prior).tolist() == [True, False, True]
    together = solve(y, operator, prior, "asim").x
    for row in torch.arange(3).split(1):
        assert psnr(solve(y[row], operator.take(row), prior, "asim").x, together[row]) > 40


@pytest.mark.parametrize("solver", ["csgm", "asim", "yeh", "siavelis"])
def test_a_matrix_of_zeros_and_ones_gets_a_patient_search(solver, prior, random, assert_recovered):
    x = prior(torch.randn(6, 20, generator=random))
    bits = Matrix(torch.rand(200, 784, generator=random) > 0.5)
    assert_recovered(solve(bits(x), bits, prior, solver).x, x, 25, 50)


@pytest.mark.parametrize("solver", ["map", "tv"])
@pytest.mark.slow(except_for=["tv"])
def test_a_users_operator_is_not_taken_for_the_matrix_in_it(solver, prior, random):
    class Doubled(Matrix):
        def __call__(self, x):
            return 2 * super().__call__(x)

        adjoint = Operator.adjoint

    @dataclass(frozen=True, eq=False)
    class Holder(Operator):
        inner: Matrix

        def __call__(self, x):
            return 2 * x.flatten(1) @ self.inner.matrix.T

    x, plain = prior(torch.randn(2, 20, generator=random)), Matrix.gaussian(400, 784)
    for operator in Doubled(plain.matrix), Holder(plain):
        assert psnr(solve(operator(x), operator, prior, solver).x, x).min() > 35


def test_the_wiener_filter_follows_changed_weights(prior, digits):
    gaussian, sigma = deepcopy(prior.gaussian), torch.ones(4)
    gaussian.wiener(digits[:4], sigma, low_precision=True)
    gaussian.factors *= 0.5
    found, expected = (gaussian.wiener(digits[:4], sigma, often) for often in (True, False))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_search_follows_changed_weights(prior, random):
    changed, z = deepcopy(prior), torch.randn(3, 20, generator=random)
    solve(changed(z), Identity(), changed, "map")
    changed.generator[6].bias += 1
    assert psnr(solve(changed(z), Identity(), changed, "map").x, changed(z)).min() > 80


@pytest.mark.parametrize("kind", ["large", "no lambda", "zeros and ones"])
def test_tv_keeps_its_penalty_at_any_scale(kind, prior, digits):
    matrix, x = Matrix.gaussian(300, 784).matrix, digits[:3]
    operator = Matrix({"large": 1e4 * matrix, "no lambda": matrix}.get(kind, matrix > 0))
    solution = solve(operator(x), operator, prior, "tv", lam=0 if kind == "no lambda" else None)
    assert psnr(solution.x, x).min() > 28


@pytest.fixture
def in_precision(monkeypatch):
    """`solve`, with its search in a given precision on any processor. It checks that it was."""

    def run(dtype, *arguments):
        used = []
        monkeypatch.setattr(
            "ganprior.solvers.latent.has_bfloat16", lambda _: dtype != torch.float32
        )
        monkeypatch.setattr(
            "ganprior.solvers.latent.folded", lambda p, d: used.append(d) or folded(p, d)
        )
        x = solve(*arguments).x
        assert dtype in used
        return x

    return run


@pytest.mark.slow
def test_low_precision_does_not_limit_an_exact_fit(faces, random, in_precision):
    x = faces(torch.randn(1, faces.latent_dim, generator=random))
    y, operator = simulate("sensing", x, m=600, noise=0)
    assert psnr(in_precision(torch.bfloat16, y, operator, faces, "least-squares"), x) > 80


def test_low_precision_costs_real_images_nothing(prior, digits, in_precision):
    y, operator = simulate("sensing", digits[:40], m=200)
    low, full = (
        psnr(in_precision(dtype, y, operator, prior, "asim"), digits[:40]).mean()
        for dtype in (torch.bfloat16, torch.float32)
    )
    assert low > full - 0.15


@pytest.mark.slow
def test_low_precision_bears_a_matrix_of_zeros_and_ones(faces, random, in_precision):
    x = faces(torch.randn(2, faces.latent_dim, generator=random)).roll(1, 3)
    bits = Matrix(torch.rand(300, x[0].numel(), generator=random) > 0.5)
    low, full = (
        psnr(in_precision(dtype, bits(x), bits, faces, "csgm"), x).mean()
        for dtype in (torch.bfloat16, torch.float32)
    )
    assert low > full - 0.1


@pytest.mark.parametrize("solver", ["lasso-dct", "tv"])
def test_a_convex_solver_finds_a_strong_direction_that_it_first_missed(
    solver, prior, digits, monkeypatch
):
    monkeypatch.setattr("ganprior.solvers.convex.FEW_MEASUREMENTS", 0)
    y, operator = simulate("sensing", digits[:2], m=150)
    expected = solve(y, operator, prior, solver, search="thorough").x
    monkeypatch.setattr("ganprior.optim.splitting.MARGIN", 1.05)
    monkeypatch.setattr("ganprior.optim.splitting.POWER_STEPS", 1)
    assert psnr(solve(y, operator, prior, solver).x, expected).min() > 30
