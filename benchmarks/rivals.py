"""Other people's solvers: (y, operator, prior, settings) → images."""

import warnings
from unittest.mock import patch

import deepinv
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

from ganprior.runtime.dct import dct, inverse_dct
from ganprior.runtime.seeds import stream

LAMBDA = 0.01

warnings.simplefilter("ignore", ConvergenceWarning)


def plain_loop(y, operator, prior):
    """Bora et al.'s search, with every image and every restart in one batch."""
    papers = prior.tuning.papers
    restarts = papers.search.restarts
    targets = y.repeat_interleave(restarts, 0)
    z = torch.randn(len(targets), prior.latent_dim, device=y.device, requires_grad=True)
    optimiser = torch.optim.Adam([z], papers.learning_rate)

    def losses():
        residual = prior(z).flatten(1) @ operator.matrix.T - targets
        return residual.square().sum(1) + papers.csgm_lam * z.square().sum(1)

    for _ in range(papers.steps):
        optimiser.zero_grad()
        losses().sum().backward()
        optimiser.step()
    with torch.no_grad():
        winners = losses().view(-1, restarts).argmin(1)
        return prior(z.view(len(y), restarts, -1)[range(len(y)), winners])


def deepinv_csgm(y, operator, prior, restarts):
    """On the authors' schedule and with its own early stop. It takes one image at a time."""
    backbone = torch.nn.Sequential(torch.nn.Flatten(), prior)
    backbone.nz, papers = prior.latent_dim, prior.tuning.papers
    model = deepinv.models.CSGMGenerator(backbone, papers.steps, inf_lr=papers.learning_rate)
    physics = _physics(operator.matrix, prior.image_shape)

    def best(row):
        tries = [model.eval()(row, physics).detach() for _ in range(restarts)]
        return min(tries, key=lambda x: (physics.A(x) - row).norm())

    return torch.cat([best(row) for row in y.split(1)])


def deepinv_lasso(y, operator, prior, steps, hottest):
    design, penalty = _design(operator, prior), deepinv.optim.L1Prior()
    return inverse_dct(_fista(y, design, prior.image_shape, penalty, steps, hottest))


def deepinv_tv(y, operator, prior, steps, hottest, inner):
    penalty = deepinv.optim.TVPrior(n_it_max=inner)
    return _fista(y, operator.matrix, prior.image_shape, penalty, steps, hottest)


def deepinv_wavelet(y, operator, prior, steps, hottest):
    penalty = deepinv.optim.WaveletPrior(level=2, wv="haar", device=y.device)
    return _fista(y, operator.matrix, prior.image_shape, penalty, steps, hottest)


def scikit_lasso(y, operator, prior, steps):
    lasso = Lasso(LAMBDA / (2 * y.shape[1]), fit_intercept=False, max_iter=steps)
    codes = lasso.fit(_design(operator, prior).cpu().numpy(), y.T.cpu().numpy()).coef_
    return inverse_dct(torch.tensor(codes).view(-1, *prior.image_shape))


def deepinv_dip(y, operator, prior, steps, layers, channels):
    def fit(row):
        network = deepinv.models.ConvDecoder(prior.image_shape, (4, 4), layers, channels)
        model = deepinv.models.DeepImagePrior(network, (channels, 4, 4), steps).to(y.device)
        return model(row, _physics(operator.matrix, prior.image_shape)).detach()

    return torch.cat([fit(row) for row in y.split(1)])


def deepinv_dpir(y, physics, prior, noise):
    return deepinv.optim.DPIR(noise, _Denoiser(prior))(y, physics)


def deepinv_diffpir(y, physics, prior, noise, steps=100, seed=0):
    """Its ridge is twice the authors', so its λ is half of ours."""
    model = deepinv.sampling.DiffPIR(_Denoiser(prior), deepinv.optim.L2(), noise, steps, 0.3, 7 / 2)
    with patch("torch.randn_like", _our_draws(seed)):
        return model(y, physics)


def deepinv_dps(y, physics, prior, noise, steps=1000, guidance="paper", lam=0.3, seed=0):
    """For the authors' guidance, its weight is set at each step to undo the step's length."""
    own = "norm" if guidance == "paper" else guidance
    model = deepinv.sampling.DPS(_Denoiser(prior), num_steps=steps, weight=lam, guidance=own)
    model.solver.randn_like = draw = _our_draws(seed)
    step, sde = model.solver.step, model.sde

    def weighted_step(posterior, now, after, *arguments, **options):
        length = (
            sde.scale_t(now)
            * sde.scale_t(after)
            * (sde.sigma_t(now) ** 2 - sde.sigma_t(after) ** 2)
        )
        model.data_fidelity.weight = 2 * lam / float(length)
        return step(posterior, now, after, *arguments, **options)

    model.solver.step = weighted_step if guidance == "paper" else step
    return model(y, physics, x_init=draw(physics.A_adjoint(y).double())).float()


class _Denoiser(deepinv.models.Denoiser):
    """It clips in training, so its values beyond [0, 1] mean nothing."""

    def __init__(self, prior):
        super().__init__()
        self.denoiser = prior.denoiser

    def forward(self, x, sigma, **_):
        return self.denoiser(x, torch.as_tensor(sigma).to(x).flatten().expand(len(x))).clamp(0, 1)


def _our_draws(seed):
    """The same noise on both sides, so that a few images can show a small difference."""
    draws = stream("diffusion", seed)
    return lambda x: torch.randn(x.shape[1:], generator=draws).to(x).expand_as(x)


def _fista(y, matrix, shape, penalty, steps, hottest):
    """λ falls to ours from `hottest` times it. Its data term is ½‖r‖², so its λ is half of ours."""
    step = 1 / (1 + (matrix.shape[1] / len(matrix)) ** 0.5) ** 2  # Known for a Gaussian matrix.
    lambdas = [LAMBDA / 2 * hottest ** (1 - n / (steps - 1)) for n in range(steps)]
    model = deepinv.optim.FISTA(deepinv.optim.L2(), penalty, lambdas, step, max_iter=steps)
    return model(y, _physics(matrix, shape))


def _design(operator, prior):
    return dct(operator.matrix.view(-1, *prior.image_shape)).flatten(1)


def _physics(matrix, shape):
    return deepinv.physics.LinearPhysics(
        lambda x, **_: x.flatten(1) @ matrix.T, lambda y, **_: (y @ matrix).view(-1, *shape)
    )
