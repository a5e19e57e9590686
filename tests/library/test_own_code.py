import deepinv
import numpy as np
import pytest
import torch
from torch import nn

from ganprior import InputError, Reconstructor, Wrapped, simulate, solve
from ganprior.errors import NotApplicable
from ganprior.operators import Identity, Mask, Matrix
from ganprior.priors import save_prior
from lightning_modules.evaluation.metrics import psnr


class Tutorial(nn.Module):
    """As tutorials write one: z is (B, 5, 1, 1), and images are 12 × 16 on [−1, 1]."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(
            nn.ConvTranspose2d(5, 8, (3, 4)),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.ConvTranspose2d(8, 3, 4, 4),
        )

    def forward(self, z):
        return (8 * self.layers(z)).tanh()


@pytest.mark.parametrize(
    ("solver", "decibels"), [("auto", 85), ("map", 85), ("csgm", 35), ("pgd", 62)]
)
def test_any_module_is_a_prior(solver, decibels, random):
    generator = Tutorial()
    prior = Wrapped(generator, (5, 1, 1), (-1, 1))
    assert generator.training and all(weights.requires_grad for weights in generator.parameters())
    z = torch.randn(3, 5, generator=random)
    x = (generator.eval()(z[..., None, None]).detach() + 1) / 2
    torch.testing.assert_close(prior(z), x)
    assert psnr(solve(*simulate("sensing", x, noise=0), prior, solver).x, x).min() > decibels


def test_a_discriminator_may_give_logits_or_probabilities(random):
    logit = nn.Sequential(nn.Flatten(), nn.utils.spectral_norm(nn.Linear(576, 1)))
    x = torch.rand(2, 3, 12, 16, generator=random)
    logit(x)  # It now holds a computed weight.
    for discriminator in logit, nn.Sequential(logit, nn.Sigmoid()):
        prior = Wrapped(Tutorial(), (5, 1, 1), (-1, 1), discriminator)
        torch.testing.assert_close(prior.discriminator(x), logit(2 * x - 1)[:, 0])
        assert solve(x, Identity(), prior, "yeh").x.isfinite().all()
    with pytest.raises(NotApplicable, match="a discriminator"):
        solve(x, Identity(), Wrapped(Tutorial(), (5, 1, 1), (-1, 1)), "yeh")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((5, 1, 1),), "not within output_range"),
        ((5, (-1, 1)), "fails on this latent_shape"),
        ((0,), "at least one value"),
        (((5, 1, 1), (-1, 1), None, torch.ones(9, 3, 12, 12)), "images must be"),
    ],
)
def test_a_wrong_description_of_a_generator_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Wrapped(Tutorial(), *arguments)


def test_a_wrapped_generator_cannot_be_saved(tmp_path):
    with pytest.raises(InputError, match="a file has no code"):
        save_prior(Wrapped(Tutorial(), (5, 1, 1), (-1, 1)), tmp_path / "prior.safetensors")


def test_numpy_float64_and_unbatched_measurements_give_the_same(prior, digits):
    y, operator = simulate("sensing", digits[:1])
    expected = solve(y, operator, prior, "gaussian").x
    matrix = operator.matrix.double()
    flipped = Matrix(matrix.numpy()[::-1].astype(">f8"))
    for measured, each in (
        (y[0].double().numpy(), operator),
        (y[0].numpy()[::-1], flipped),
        (y.double(), lambda x: x.flatten(1) @ matrix.T),
    ):
        assert psnr(solve(measured, each, prior, "gaussian").x, expected) > 60
    for image in digits[0], digits[0, 0].numpy():
        assert solve(image, Identity(), prior, "tv").x.shape == (1, 1, 28, 28)


def test_a_large_matrix_works_under_torch_func(digits, monkeypatch):
    monkeypatch.setattr("ganprior.runtime.kernels.AVX512", True)
    operator = Matrix.gaussian(1400, 784)
    for jacobian in torch.func.jacrev, torch.func.jacfwd:
        torch.testing.assert_close(
            jacobian(operator)(digits[:1]).reshape(1400, 784), operator.matrix
        )


PHYSICS = {
    "sensing": lambda: deepinv.physics.CompressedSensing(150, (1, 28, 28), rng=torch.Generator()),
    "blur": lambda: deepinv.physics.BlurFFT((1, 28, 28), filter=torch.ones(1, 1, 3, 3) / 9),
    "downsampling": lambda: deepinv.physics.Downsampling((1, 28, 28), "bilinear", 2),
    "tomography": lambda: deepinv.physics.Tomography(
        8, 28, parallel_computation=False, normalize=True
    ),
}


@pytest.mark.parametrize("name", PHYSICS)
@pytest.mark.slow(except_for=["blur", "inpaint"])
def test_a_deepinv_physics_is_an_operator(name, prior, digits):
    physics = PHYSICS[name]()
    physics.set_noise_model(deepinv.physics.GaussianNoise(0.005, rng=torch.Generator()))
    assert psnr(solve(physics(digits[:2]), physics, prior).x, digits[:2]).min() > 24


def test_a_physics_may_have_a_mask_for_each_image(prior, digits, random):
    known = torch.rand(3, 1, 28, 28, generator=random) > 0.5
    physics = deepinv.physics.Inpainting((1, 28, 28), known.float())
    theirs, ours = (solve(known * digits[:3], each, prior) for each in (physics, Mask(known)))
    assert psnr(theirs.x, ours.x).min() > 28
    assert torch.equal(physics.mask, known.float())


def test_deepinv_tests_a_solver_as_its_own(prior, digits):
    physics = PHYSICS["sensing"]()
    batches = torch.utils.data.DataLoader([(x, physics(x[None])[0]) for x in digits[:4]], 2)
    results = deepinv.test(
        Reconstructor(prior), batches, physics, verbose=False, show_progress_bar=False
    )
    assert results["PSNR"] > 30


def test_a_users_solver_gets_each_lambda_as_a_number(prior, digits, tmp_path, monkeypatch):
    (tmp_path / "dimming.py").write_text(
        "def dim(y, operator, prior, lam=0.5): return (y * float(lam)).numpy()\n"
        "def flat(y, operator, prior): return y.flatten(1)\n"
        "def needy(y, operator, prior, steps): return y\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    lam = torch.tensor([0.2, 0.7, 0.2])
    found = solve(digits[:3], Identity(), prior, "dimming:dim", lam=lam).x
    np.testing.assert_allclose(found, digits[:3] * lam.view(-1, 1, 1, 1))
    faults = {"flat": "must give images", "needy": "must be a function of", "absent": "cannot load"}
    for name, message in faults.items():
        with pytest.raises(InputError, match=message):
            solve(digits[:3], Identity(), prior, f"dimming:{name}")


def count_images(y, operator, prior):
    return torch.full_like(y, len(y) / 10)


def test_a_users_solver_gets_every_image_at_once(prior, digits, monkeypatch):
    monkeypatch.setattr("ganprior.runtime.batching.CPU_VALUES", 1)
    monkeypatch.setattr("ganprior.count_images", count_images, raising=False)
    assert (solve(digits[:5], lambda x: x, prior, "ganprior:count_images").x == 0.5).all()
