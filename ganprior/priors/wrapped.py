"""Any generator of the user's, as a prior."""

import math
from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from ganprior.errors import InputError, first_line
from ganprior.priors.gaussian import fit_gaussian
from ganprior.priors.prior import Prior
from ganprior.runtime.rows import as_tensor
from ganprior.runtime.seeds import stream

LARGEST_LATENT = 4096
SAMPLE_VALUES = 2**24
BATCH = 16
RANK = 256


class Wrapped(Prior):
    """A prior from a frozen copy of any `nn.Module` that turns z ~ N(0, I) into images.

    Args:
        generator: (B, *latent_shape) → (B, C, H, W).
        latent_shape: Of one z, such as 100 or (100, 1, 1). A solution's z is flat.
        output_range: The generator's values for black and white.
        discriminator: Images in that range → P(real) or its logit. Only two solvers need it.
        images: Training images on [0, 1], (N, C, H, W), for the Gaussian model. By default it is
            fitted to generated images, which have less detail.
    """

    def __init__(
        self,
        generator: nn.Module,
        latent_shape: int | Sequence[int],
        output_range: tuple[float, float] = (0, 1),
        discriminator: nn.Module | None = None,
        images: Tensor | None = None,
    ) -> None:
        nn.Module.__init__(self)
        shape = (latent_shape,) if isinstance(latent_shape, int) else tuple(latent_shape)
        if min(shape, default=0) < 1 or math.prod(shape) > LARGEST_LATENT:
            raise InputError(f"a latent must have 1 to {LARGEST_LATENT} values, not shape {shape}")
        low, high = output_range
        if not low < high:
            raise InputError(f"output_range must be (black, white), not {output_range}")
        unit = _Affine(1 / (high - low), -low / (high - low))
        self.generator = nn.Sequential(
            nn.Unflatten(1, shape), _frozen("generator", generator), unit
        )
        self.architecture = self.encoder = self.denoiser = self.discriminator = None
        self.inverse_curvature = None
        self.info, self.latent_dim = {}, math.prod(shape)
        samples = self._samples(output_range)
        self.image_shape = tuple(samples.shape[1:])
        fitted = samples if images is None else _checked(images, samples)
        self.gaussian = fit_gaussian(lambda: fitted.split(256), RANK)
        if discriminator is not None:
            scaled = nn.Sequential(
                _Affine(high - low, low), _frozen("discriminator", discriminator)
            )
            self.discriminator = _Logit(scaled, samples[:BATCH])
        self.eval()

    @torch.no_grad()
    def _samples(self, output_range: tuple[float, float]) -> Tensor:
        device = next(self.generator.parameters(), torch.empty(0)).device
        z = torch.randn(2048, self.latent_dim, generator=stream("wrapped")).to(device)
        try:
            first = self.generator(z[:BATCH])
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"the generator fails on this latent_shape: {first_line(error)}"
            ) from error
        if first.ndim != 4 or len(first) != BATCH:
            raise InputError(f"the generator must give (B, C, H, W), not {tuple(first.shape)}")
        if not first.isfinite().all() or ((first < -0.1) | (first > 1.1)).float().mean() > 0.01:
            raise InputError(f"the generator's images are not within output_range={output_range}")
        count = max(4 * BATCH, SAMPLE_VALUES // first[0].numel())
        return torch.cat([self.generator(part) for part in z[:count].split(BATCH)])


class _Affine(nn.Module):
    def __init__(self, scale: float, shift: float) -> None:
        super().__init__()
        self.scale, self.shift = scale, shift

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * x + self.shift


class _Logit(nn.Module):
    """A discriminator's logit. One that stays in [0, 1] on wild images gives probabilities."""

    def __init__(self, network: nn.Module, examples: Tensor) -> None:
        super().__init__()
        self.network = network
        scores = network(torch.cat([examples, 100 * examples, -100 * examples]))
        self.probabilities = bool(((scores >= 0) & (scores <= 1)).all())

    def forward(self, x: Tensor) -> Tensor:
        scores = self.network(x).reshape(len(x), -1).mean(1)
        return scores.logit(1e-7) if self.probabilities else scores


def _frozen(name: str, network: nn.Module) -> nn.Module:
    if not isinstance(network, nn.Module):
        raise InputError(f"the {name} must be an nn.Module, not a {type(network).__name__}")
    # Spectral and weight normalisation keep a computed weight, which cannot be copied as it is.
    held = (value for module in network.modules() for value in vars(module).values())
    computed = {id(t): t.detach().clone() for t in held if torch.is_tensor(t) and not t.is_leaf}
    return deepcopy(network, computed).float().requires_grad_(False).eval()


def _checked(images: Tensor, like: Tensor) -> Tensor:
    images = as_tensor(images).detach().to(like)
    if (
        images.shape[1:] != like.shape[1:]
        or len(images) < 8
        or not 0 <= images.min() <= images.max() <= 1
    ):
        raise InputError(f"images must be at least 8 of shape {tuple(like.shape[1:])}, on [0, 1]")
    return images
