"""Two optional additions to the GAN's game. Neither is kept in the prior."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.nn.utils.parametrizations import spectral_norm

from ganprior.priors import Architecture
from ganprior.priors.networks import new_encoder
from lightning_modules.evaluation.perceptual import vgg_features

# s², the variance of what G cannot draw. It is set far too high, to keep the codes near N(0, I).
NOISE_VARIANCE = 0.1
FIRST_LOG_DEVIATION = -2.0
# The channels of VGG's last three blocks, and of each head on them.
VGG_WIDTHS, HEAD_WIDTH = (256, 512, 512), 128


class Autoencoding(nn.Module):
    """(‖G(z) − x‖² + 2s²·KL(q ‖ N(0, I))) / n, for z ~ q = N(E(x), diag(d²)) (Larsen et al. 2016).

    The game asks only that samples look real. This asks that real images lie in G's range, which
    is what a solver needs.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.encoder = new_encoder(architecture)
        self.log_deviations = nn.Parameter(
            torch.full((architecture.latent_dim,), FIRST_LOG_DEVIATION)
        )

    def forward(self, generator: nn.Module, x: Tensor) -> Tensor:
        mean, deviations = self.encoder(x).float(), self.log_deviations.exp()
        error = generator(mean + deviations * torch.randn_like(mean)).float() - x
        twice_kl = (mean.square().mean(0) + deviations.square() - 2 * self.log_deviations - 1).sum()
        return error.square().mean() + NOISE_VARIANCE * twice_kl / x[0].numel()


class FeatureCritic(nn.Module):
    """Logits of P(real) for each place in three frozen blocks of VGG (Sauer et al. 2021)."""

    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(
                spectral_norm(nn.Conv2d(width, HEAD_WIDTH, 1)),
                nn.LeakyReLU(0.2),
                spectral_norm(nn.Conv2d(HEAD_WIDTH, HEAD_WIDTH, 3, padding=1)),
                nn.LeakyReLU(0.2),
                nn.Conv2d(HEAD_WIDTH, 1, 1),
            )
            for width in VGG_WIDTHS
        )

    def forward(self, images: Tensor) -> Tensor:
        features = list(vgg_features(images.float()))[-len(self.heads) :]
        logits = [head(x * x.shape[1] ** 0.5) for head, x in zip(self.heads, features, strict=True)]
        # On one grid, so that each block weighs alike.
        return torch.cat([interpolate(each, logits[0].shape[2:]) for each in logits], 1)
