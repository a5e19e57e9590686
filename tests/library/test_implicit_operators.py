"""Sparse matrices, SciPy's operators and pairs of NumPy functions, against the dense matrix."""

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.ndimage import convolve, correlate
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from ganprior import InputError, solve
from ganprior.operators import Blocks, Linear, Magnitude, Matrix
from lightning_modules.evaluation.metrics import psnr

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
RNG = np.random.default_rng(0)
SPARSE = scipy.sparse.random_array((300, 784), density=0.05, rng=RNG, data_sampler=RNG.normal)
DENSE = SPARSE.toarray()
FORMS = {
    "coo": lambda: Matrix(SPARSE),
    "lil matrix": lambda: Matrix(scipy.sparse.lil_matrix(SPARSE)),
    "torch coo": lambda: Matrix(torch.tensor(DENSE).to_sparse()),
    "torch csc": lambda: Matrix(torch.tensor(DENSE).to_sparse_csc()),
    "torch bsr": lambda: Matrix(torch.tensor(DENSE).to_sparse_bsr((2, 2))),
    "linear operator": lambda: Matrix(aslinearoperator(SPARSE)),
    "pair": lambda: Linear(lambda x: SPARSE @ x.ravel(), lambda y: SPARSE.T @ y),
}


@pytest.mark.parametrize("form", FORMS)
def test_products_and_derivatives_are_the_dense_matrix(form, digits, random):
    operator, x, y = FORMS[form](), digits[:3], torch.randn(3, 300, generator=random)
    np.testing.assert_allclose(operator(x), x.flatten(1).numpy() @ DENSE.T, atol=1e-5)
    found = operator.adjoint(y, x.shape[1:]).flatten(1)
    np.testing.assert_allclose(found, y.numpy() @ DENSE, atol=1e-5)
    twice = torch.autograd.functional.jvp(operator, x, x.flip(0))[1]  # Through two backward passes.
    torch.testing.assert_close(twice, operator(x.flip(0)))


@pytest.mark.parametrize("solver", ["auto", "gaussian", "tv"])
def test_a_solver_gives_what_the_dense_matrix_does(solver, prior, digits):
    x = digits[:2]
    y = Matrix(DENSE)(x)
    expected = psnr(solve(y, Matrix(DENSE), prior, solver).x, x).clamp(max=55)
    for operator in Matrix(SPARSE), aslinearoperator(SPARSE):
        assert (psnr(solve(y, operator, prior, solver).x, x) > expected - 0.2).all()


def test_a_matrix_too_large_to_be_dense_is_served(random):
    x = torch.rand(1, 1, 1000, 1000, generator=random)
    assert Magnitude(Matrix(-scipy.sparse.eye_array(10**6)))(x).equal(x.flatten(1))


def test_a_pair_may_be_complex_and_may_spoil_its_arguments(prior, digits):
    def forward(x):
        x *= 2
        return np.fft.fft2(x[0], norm="ortho")

    x = digits[:2].clone()
    pair = forward, lambda y: 2 * np.fft.ifft2(y, norm="ortho")
    y = Linear(*pair)(x)
    assert x.equal(digits[:2]) and psnr(solve(y, pair, prior, "gaussian").x, x).min() > 45


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda y: convolve(y, np.tri(3)[None], mode="wrap"), "not the adjoint"),
        (lambda y: 2 * correlate(y, np.tri(3)[None], mode="wrap"), "is 2 and 2"),
        (lambda y: y[:, 1:], r"must give an image, \(1, 28, 28\)"),
    ],
)
def test_a_wrong_adjoint_is_refused(backward, message, prior, digits):
    operator = Linear(lambda x: convolve(x, np.tri(3)[None], mode="wrap"), backward)
    with pytest.raises(InputError, match=message):
        solve(operator(digits[:1]), operator, prior)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Matrix(1j * SPARSE), "must be a real"),
        (lambda: Matrix(np.inf * SPARSE), "NaN or infinite"),
        (lambda: Blocks(SPARSE), "must be dense"),
    ],
)
def test_a_bad_matrix_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_an_operator_without_an_adjoint_is_refused(prior):
    with pytest.raises(InputError, match="adjoint fails"):
        solve(torch.ones(1, 300), LinearOperator(SPARSE.shape, SPARSE.dot), prior)
