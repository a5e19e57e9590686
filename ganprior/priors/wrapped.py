"""Any generator of the user's, as a prior."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ganprior.errors import InputError
from ganprior.priors.gaussian import fit_gaussian
from ganprior.priors.prior import Network, Prior, frozen, try_generator
from ganprior.runtime.rows import as_tensor, pull_back
from ganprior.runtime.seeds import stream
from ganprior.tuning import Tuning

# The Gaussian model is fitted to as many generated images as fill 64 MB, within these bounds.
SAMPLE_VALUES, FEWEST_SAMPLES, MOST_SAMPLES = 2**24, 64, 2048
# Few enough for a large generator on a small device.
BATCH = 16
# An eighth of the samples, which leaves the rest to show what the components miss.
RANK = 256
# On [0, 1], five levels of 255. Rounding, even in float16, moves no pixel so far between batches.
COUPLED = 0.02


class Wrapped(Prior):
    """A prior from any differentiable generator. A module is copied and frozen.

    Args:
        generator: A module or a function, (B, *latent_shape) → (B, C, H, W).
        latent_shape: Of one latent, such as 100, (100, 1, 1), or (18, 512) for w+.
        output_range: The generator's values for black and white.
        discriminator: Images in that range → P(real) or its logit. Only two solvers need it.
        images: Training images on [0, 1], (N, C, H, W), for the Gaussian model. By default it is
            fitted to generated images, which have less detail.
        denoiser: Images on [0, 1] with white noise, and its deviation σ, (B,) → clean images.
        tuning: In place of the defaults, which suit most generators.
        latents: Examples, (N, *latent_shape), if they are not N(0, I). For w+, (N, 512) will do.
        options: Keyword arguments for every call of the generator.
        device: Where a function computes. A module stays where it is.
    """

    def __init__(
        self,
        generator: Network,
        latent_shape: int | Sequence[int],
        output_range: tuple[float, float] = (0, 1),
        discriminator: Network | None = None,
        images: Tensor | None = None,
        denoiser: Callable[[Tensor, Tensor], Tensor] | None = None,
        tuning: Tuning | None = None,
        *,
        latents: Tensor | None = None,
        options: Mapping[str, Any] | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        shape = (latent_shape,) if isinstance(latent_shape, int) else tuple(latent_shape)
        if min(shape, default=0) < 1:
            raise InputError(f"a latent must have at least one value, not shape {shape}")
        low, high = output_range
        if not low < high:
            raise InputError(f"output_range must be (black, white), not {output_range}")
        network = _copy("generator", generator, options)
        device = next(network.parameters(), torch.empty(0, device=device)).device
        first = nn.Unflatten(1, shape) if latents is None else _Unwhiten(shape, latents).to(device)
        generator = nn.Sequential(first, network, _OnUnitRange(low, high)).eval()
        samples = _samples(generator, math.prod(shape), device, output_range)
        fitted = samples if images is None else _checked(images, samples)
        if discriminator is not None:
            discriminator = _Logit(discriminator, low, high, samples[:BATCH]).eval()
        super().__init__(
            generator=generator,
            discriminator=discriminator,
            gaussian=fit_gaussian(lambda: fitted.split(256), RANK),
            denoiser=denoiser,
            latent_dim=math.prod(shape),
            tuning=tuning,
        )

    def latents(self, z: Tensor) -> Tensor:
        """A solution's flat z, as the user's generator takes it, (B, *latent_shape)."""
        return self.part("generator")[0](z)


class _Unwhiten(nn.Module):
    """w = μ + Σ^½·z, so that z ~ N(0, I) has the examples' mean and covariance.

    A latent with two axes is w+, a w for each layer. The layers share Σ and are independent, as in
    Wulff and Torralba 2020.
    """

    mean: Tensor
    root: Tensor

    def __init__(self, shape: tuple[int, ...], examples: Tensor) -> None:
        super().__init__()
        self.shape, length = shape, shape[1] if len(shape) == 2 else math.prod(shape)
        examples = as_tensor(examples).detach().cpu().double()
        fits = examples.shape[1:] in (shape, (length,)) and len(examples) > length
        if not (fits and examples.isfinite().all()):
            raise InputError(
                f"latents must be more than {length} finite examples of shape {shape}, "
                f"not {tuple(examples.shape)}"
            )
        examples = examples.reshape(len(examples), -1, length)
        centred = (examples - examples.mean(0)).flatten(0, 1)
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
        self.register_buffer("mean", examples.mean(0).float())
        self.register_buffer("root", (axes * variances.relu().sqrt() @ axes.T).float())

    def forward(self, z: Tensor) -> Tensor:
        w = self.mean + z.unflatten(1, (-1, len(self.root))) @ self.root
        return w.view(len(z), *self.shape)


class _Call(nn.Module):
    """A function, or a module with keyword arguments, as a layer."""

    def __init__(self, function: Callable[..., Tensor], options: Mapping[str, Any]) -> None:
        super().__init__()
        self.function, self.options = function, dict(options)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, **self.options)


class _OnUnitRange(nn.Module):
    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        self.low, self.high = low, high

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_tensor(x):
            raise InputError(f"the generator must give a tensor alone, not a {type(x).__name__}")
        return (x.float() - self.low) / (self.high - self.low)


class _Logit(nn.Module):
    """A discriminator's logit. One that stays in [0, 1] on wild images gives probabilities."""

    def __init__(self, network: Network, low: float, high: float, examples: Tensor) -> None:
        super().__init__()
        self.network, self.low, self.high = _copy("discriminator", network), low, high
        scores = self.network(torch.cat([examples, 100 * examples, -100 * examples]))
        self.probabilities = bool(((scores >= 0) & (scores <= 1)).all())

    def forward(self, x: Tensor) -> Tensor:
        scores = self.network(self.low + (self.high - self.low) * x).reshape(len(x), -1).mean(1)
        return scores.logit(1e-7) if self.probabilities else scores


def _copy(name: str, network: Network, options: Mapping[str, Any] | None = None) -> nn.Module:
    if not isinstance(network, nn.Module):
        network = _Call(frozen(name, network), options or {})
    elif options:
        network = _Call(network, options)
    # A new module is in training mode, so it is copied.
    return frozen(name, nn.Sequential(network))


@torch.no_grad()
def _samples(generator: nn.Module, k: int, device: torch.device, ends: Sequence[float]) -> Tensor:
    draws = stream("wrapped")

    def batch() -> Tensor:
        return torch.randn(BATCH, k, generator=draws).to(device)

    first = try_generator(generator, z := batch())
    if not first.isfinite().all() or ((first < -0.1) | (first > 1.1)).float().mean() > 0.01:
        raise InputError(f"the generator's images are not within output_range={tuple(ends)}")
    if (try_generator(generator, z[:2]) - first[:2]).abs().max() > COUPLED:
        raise InputError(
            "the generator's images depend on the rest of their batch; put it in eval mode"
        )
    _require_gradient(generator, z[:2])
    count = min(MOST_SAMPLES, max(FEWEST_SAMPLES, SAMPLE_VALUES // first[0].numel()))
    return torch.cat([first, *(generator(batch()) for _ in range(count // BATCH - 1))])


@torch.inference_mode(False)
@torch.enable_grad()
def _require_gradient(generator: nn.Module, z: Tensor) -> None:
    z = z.clone().requires_grad_()
    try:
        pull_back(x := generator(z), z, torch.ones_like(x))
    except RuntimeError as error:
        raise InputError(
            "the generator must be differentiable in its latent: no no_grad, detach or NumPy"
        ) from error


def _checked(images: Tensor, like: Tensor) -> Tensor:
    images = as_tensor(images).detach().to(like)
    fit = images.shape[1:] == like.shape[1:] and len(images) >= 8
    if not (fit and 0 <= images.min() <= images.max() <= 1):
        raise InputError(f"images must be at least 8 of shape {tuple(like.shape[1:])}, on [0, 1]")
    return images
