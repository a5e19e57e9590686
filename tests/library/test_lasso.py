"""The lasso, by both of its methods, against scikit-learn and planted signals."""

import pytest
import scipy.fft
import torch
from sklearn.linear_model import Lasso

from ganprior import simulate, solve
from ganprior.operators import Function, Matrix
from ganprior.runtime.dct import inverse_dct
from lightning_modules.evaluation.metrics import psnr


@pytest.fixture(params=[0, 1000], ids=["primal-dual", "douglas-rachford"])
def either_method(request, monkeypatch):
    monkeypatch.setattr("ganprior.solvers.convex.FEW_MEASUREMENTS", request.param)


def by_scikit_learn(y, matrix, lam):
    design = scipy.fft.dctn(matrix.view(-1, 28, 28), axes=(1, 2), norm="ortho")
    lasso = Lasso(lam / (2 * len(matrix)), fit_intercept=False, tol=1e-8, max_iter=100_000)
    coefficients = lasso.fit(design.reshape(len(matrix), -1).astype(float), y.double().T).coef_
    images = scipy.fft.idctn(coefficients.reshape(-1, 1, 28, 28), axes=(2, 3), norm="ortho")
    return torch.tensor(images).float().clamp(0, 1)


@pytest.mark.parametrize(("lam", "agreement"), [(0.01, 30), (0.3, 40)])
def test_lasso_matches_scikit_learn(lam, agreement, either_method, prior, digits):
    """At a small λ the objective is nearly flat, so the minimiser is less sharply defined."""
    y, operator = simulate("sensing", digits[:2], m=150)
    expected = by_scikit_learn(y, operator.matrix, lam)
    found, exact = (
        solve(y, operator, prior, "lasso-dct", lam=lam, search=s).x for s in ("fast", "thorough")
    )
    assert psnr(found, expected).min() > agreement
    assert psnr(exact, expected).min() > agreement + 10
    assert (psnr(found, digits[:2]) - psnr(expected, digits[:2])).abs().max() < 0.1


@pytest.mark.parametrize("kind", ["uneven rows", "repeated rows", "more rows than pixels"])
def test_an_awkward_matrix_reaches_the_same_minimum(kind, prior, digits):
    matrix = Matrix.gaussian(900 if kind == "more rows than pixels" else 200, 784).matrix
    awkward = {
        "uneven rows": matrix * torch.logspace(1, -1, len(matrix))[:, None],
        "repeated rows": matrix.repeat(2, 1),
    }
    operator = Matrix(awkward.get(kind, matrix))
    y = operator(digits[:1])
    found = solve(y, operator, prior, "lasso-dct", lam=0.1).x
    assert psnr(found, by_scikit_learn(y, operator.matrix, 0.1)) > 38


def test_complex_measurements_count_as_two_real_ones(prior, digits):
    real, imaginary = (Matrix.gaussian(100, 784, seed) for seed in (0, 1))
    stacked = Matrix(torch.cat([real.matrix, imaginary.matrix]))

    def measure(x):
        return torch.complex(real(x), imaginary(x))

    first, second = (solve(op(digits[:2]), op, prior, "lasso-dct").x for op in (measure, stacked))
    assert psnr(first, second).min() > 50


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.slow(except_for=["1e-06"])
def test_faint_planted_coefficients_come_back_at_any_scale(scale, faces, random):
    """They grow slowly, while the objective hardly changes."""
    shape = 2, *faces.image_shape
    sparse = torch.randn(shape, generator=random) * (torch.rand(shape, generator=random) < 0.0015)
    x, operator = 0.5 + 0.3 * inverse_dct(sparse), Matrix.gaussian(300, sparse[0].numel())
    operator = Matrix(scale * operator.matrix)
    assert psnr(solve(operator(x), operator, faces, "lasso-dct", lam=0).x, x).min() > 45


def test_a_row_is_alike_in_any_batch(prior, digits):
    y, operator = simulate("sensing", digits[:7])
    whole, part = (solve(rows, operator, prior, "lasso-dct").x for rows in (y, y[5:6]))
    assert psnr(part, whole[5:6]) > 80


def test_a_matrix_that_overflows_diverges(prior, digits):
    operator = Matrix(1e25 * Matrix.gaussian(50, 784).matrix)
    assert solve(operator(digits[:1]), operator, prior, "lasso-dct").status == ("diverged",)


@pytest.mark.parametrize("factors", [[1e4], [0] * 300], ids=["one huge row", "mostly zero rows"])
def test_the_other_rows_still_count(factors, prior, digits):
    matrix = Matrix.gaussian(200 + len(factors), 784).matrix
    plain = Matrix(matrix[len(factors) :].clone())
    matrix[: len(factors)] *= torch.tensor(factors)[:, None]
    found, expected = (
        psnr(solve(op(digits[:3]), op, prior, "lasso-dct", lam=0).x, digits[:3])
        for op in (Matrix(matrix), plain)
    )
    assert (found > expected - 0.3).all()


def test_an_images_own_matrix_is_solved_alike_alone(prior, digits, random):
    matrices = torch.randn(2, 100, 784, generator=random) / 10
    operator = Function(lambda x, a: (a @ x.flatten(1)[..., None])[..., 0], matrices)
    y, last = operator(digits[:2]), torch.tensor([1])
    together = solve(y, operator, prior, "lasso-dct").x
    assert psnr(solve(y[last], operator.take(last), prior, "lasso-dct").x, together[last]) > 60


def test_sparse_gen_converges_where_nothing_is_left_to_explain(prior, random):
    x, operator = prior(torch.randn(4, 20, generator=random)), Matrix.gaussian(300, 784)
    assert set(solve(operator(x), operator, prior, "sparse-gen").status) == {"converged"}
