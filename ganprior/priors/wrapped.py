"""Any generator of the user's, as a prior."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ganprior.errors import InputError
from ganprior.priors.gaussian import fit_gaussian
from ganprior.priors.prior import Prior, frozen, try_generator
from ganprior.runtime.rows import as_tensor
from ganprior.runtime.seeds import stream
from ganprior.tuning import Tuning

# The Gaussian model is fitted to as many generated images as fill 64 MB, within these bounds.
SAMPLE_VALUES, FEWEST_SAMPLES, MOST_SAMPLES = 2**24, 64, 2048
# Few enough for a large generator on a small device.
BATCH = 16
# An eighth of the samples, which leaves the rest to show what the components miss.
RANK = 256


class Wrapped(Prior):
    """A prior from a frozen copy of any `nn.Module` that turns z ~ N(0, I) into images.

    Args:
        generator: (B, *latent_shape) → (B, C, H, W).
        latent_shape: Of one z, such as 100, (100, 1, 1) or (18, 512). A solution's z is flat.
        output_range: The generator's values for black and white.
        discriminator: Images in that range → P(real) or its logit. Only two solvers need it.
        images: Training images on [0, 1], (N, C, H, W), for the Gaussian model. By default it is
            fitted to generated images, which have less detail.
        denoiser: Images on [0, 1] with white noise, and its deviation σ, (B,) → clean images.
        tuning: In place of the defaults, which suit most generators.
    """

    def __init__(
        self,
        generator: nn.Module,
        latent_shape: int | Sequence[int],
        output_range: tuple[float, float] = (0, 1),
        discriminator: nn.Module | None = None,
        images: Tensor | None = None,
        denoiser: Callable[[Tensor, Tensor], Tensor] | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        shape = (latent_shape,) if isinstance(latent_shape, int) else tuple(latent_shape)
        if min(shape, default=0) < 1:
            raise InputError(f"a latent must have at least one value, not shape {shape}")
        low, high = output_range
        if not low < high:
            raise InputError(f"output_range must be (black, white), not {output_range}")
        generator = _OnUnitRange(generator, shape, low, high).eval()
        samples = _samples(generator)
        fitted = samples if images is None else _checked(images, samples)
        if discriminator is not None:
            discriminator = _Logit(discriminator, low, high, samples[:BATCH]).eval()
        super().__init__(
            generator=generator,
            discriminator=discriminator,
            gaussian=fit_gaussian(lambda: fitted.split(256), RANK),
            denoiser=denoiser,
            tuning=tuning,
        )


class _OnUnitRange(nn.Module):
    """The generator, from a flat z to images on [0, 1]."""

    def __init__(self, network: nn.Module, shape: tuple[int, ...], low: float, high: float) -> None:
        super().__init__()
        self.network = _copy("generator", network)
        self.shape, self.latent_dim, self.low, self.high = shape, math.prod(shape), low, high

    def forward(self, z: Tensor) -> Tensor:
        return (self.network(z.unflatten(1, self.shape)) - self.low) / (self.high - self.low)


class _Logit(nn.Module):
    """A discriminator's logit. One that stays in [0, 1] on wild images gives probabilities."""

    def __init__(self, network: nn.Module, low: float, high: float, examples: Tensor) -> None:
        super().__init__()
        self.network, self.low, self.high = _copy("discriminator", network), low, high
        scores = self.network(torch.cat([examples, 100 * examples, -100 * examples]))
        self.probabilities = bool(((scores >= 0) & (scores <= 1)).all())

    def forward(self, x: Tensor) -> Tensor:
        scores = self.network(self.low + (self.high - self.low) * x).reshape(len(x), -1).mean(1)
        return scores.logit(1e-7) if self.probabilities else scores


def _copy(name: str, network: nn.Module) -> nn.Module:
    if not isinstance(network, nn.Module):
        raise InputError(f"the {name} must be an nn.Module, not a {type(network).__name__}")
    # A new module is in training mode, so it is copied.
    return frozen(name, nn.Sequential(network))


@torch.no_grad()
def _samples(generator: _OnUnitRange) -> Tensor:
    device, draws = next(generator.parameters(), torch.empty(0)).device, stream("wrapped")

    def batch() -> Tensor:
        z = torch.randn(BATCH, generator.latent_dim, generator=draws)
        return try_generator(generator, z.to(device))

    first = batch()
    if not first.isfinite().all() or ((first < -0.1) | (first > 1.1)).float().mean() > 0.01:
        ends = generator.low, generator.high
        raise InputError(f"the generator's images are not within output_range={ends}")
    count = min(MOST_SAMPLES, max(FEWEST_SAMPLES, SAMPLE_VALUES // first[0].numel()))
    return torch.cat([first, *(batch() for _ in range(count // BATCH - 1))])


def _checked(images: Tensor, like: Tensor) -> Tensor:
    images = as_tensor(images).detach().to(like)
    fit = images.shape[1:] == like.shape[1:] and len(images) >= 8
    if not (fit and 0 <= images.min() <= images.max() <= 1):
        raise InputError(f"images must be at least 8 of shape {tuple(like.shape[1:])}, on [0, 1]")
    return images
