"""Damage as users' photographs have it, drawn at random for each patch of a training batch."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import conv2d, interpolate, pad

from ganprior.operators.jpeg import Jpeg
from ganprior.operators.mixing import LUMA
from ganprior.runtime.seeds import stream

FACTORS = 2, 3, 2, 4


@dataclass(frozen=True)
class Draws:
    """Random values for each of the images `like`, (B, 3, H, W), on their device."""

    like: Tensor
    generator: torch.Generator

    def uniform(
        self, low: float = 0, high: float = 1, shape: tuple[int, ...] = (1, 1, 1)
    ) -> Tensor:
        size = len(self.like), *shape
        return low + (high - low) * torch.rand(
            size, generator=self.generator, device=self.like.device
        )

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def chance(self, share: float) -> Tensor:
        return self.uniform() < share

    def normal(self) -> Tensor:
        return torch.randn(self.like.shape, generator=self.generator, device=self.like.device)


def varied(x: Tensor, draws: Draws) -> Tensor:
    """Square patches, turned and recoloured, so that a few hundred photographs go a long way."""
    for turned in (lambda x: x.flip(2), lambda x: x.flip(3), lambda x: x.mT):
        x = turned(x).where(draws.chance(0.5), x)
    x = x.roll(1, 1).where(draws.chance(0.06), x.flip(1).where(draws.chance(0.06), x))
    x = (1 - x).where(draws.chance(0.04), x)
    exposed = (draws.log_uniform(0.4, 1.6) * x + draws.uniform(-0.15, 0.15)).clamp(0, 1)
    x = exposed.where(draws.chance(0.25), x)
    return (
        (x * LUMA.to(x, non_blocking=True)[:, None, None])
        .sum(1, keepdim=True)
        .where(draws.chance(0.3), x)
    )


def with_camera_noise(x: Tensor, draws: Draws) -> Tensor:
    """Noise that may follow brightness, be correlated, clipped or compressed, or be impulses.

    One image in seven stays clean, so that the network learns to leave such an image alone.
    """
    sigma = draws.log_uniform(0.008, 0.3) * draws.chance(0.8)
    y = x + sigma * _strength(x, draws) * _correlated(draws.normal(), draws)
    y = _demosaiced(y.clamp(0, 1), draws).where(draws.chance(0.12) & (sigma > 0.02), y)
    y = as_grey_as(x, _saved(y).where(draws.chance(0.6), y))
    y = _with_impulses(y, draws).where(draws.chance(0.1) | (draws.chance(0.25) & (sigma == 0)), y)
    compressed = _compressed(y.clamp(0, 1), 45, draws)
    return compressed.where(draws.chance(0.45) & (sigma > 0.02), y)


def with_compression(x: Tensor, draws: Draws) -> Tensor:
    """JPEG, mostly at the low qualities that people want mended."""
    return _compressed(_saved(x), 5, draws)


def with_shrinking(x: Tensor, draws: Draws) -> Tensor:
    """Shrunk by 2, 3 or 4 with any common filter, perhaps noisy or compressed, and enlarged."""
    side, enlarged = x.shape[-1], []
    # A small batch has fewer than four such images, so the factors take turns.
    turn = draws.generator.initial_seed() % 4
    for factor, part in zip(FACTORS[turn:] + FACTORS[:turn], x.tensor_split(4), strict=True):
        if not len(part):
            continue
        part = pad(part, (0, -side % factor) * 2, mode="replicate")
        weights = _shrinking_weights(part.shape[-1], factor, Draws(part, draws.generator))
        small = weights @ part @ weights.mT
        noise = Draws(small, draws.generator)
        sigma = noise.log_uniform(0.004, 0.12) * noise.chance(0.4)
        small = _saved(as_grey_as(part, small + sigma * noise.normal()))
        small = _compressed(small, 50, noise).where(noise.chance(0.2), small)
        enlarged.append(interpolate(small, scale_factor=factor, mode="bicubic")[..., :side, :side])
    return torch.cat(enlarged)


# For each of `LocalDenoiser.DAMAGES`: how it is made, and its share of a batch.
DAMAGES = {
    "noise": (with_camera_noise, 4 / 16),
    "jpeg": (with_compression, 2 / 16),
    "shrinking": (with_shrinking, 1 / 16),
}


def is_grey(x: Tensor) -> Tensor:
    return (x == x[:, :1]).flatten(1).all(1)[:, None, None, None]


def as_grey_as(x: Tensor, y: Tensor) -> Tensor:
    """y, with one channel repeated where x is grey: a grey image has only one of everything."""
    return y[:, 1:2].where(is_grey(x), y)


def _saved(x: Tensor) -> Tensor:
    return (255 * x.clamp(0, 1)).round() / 255


def _strength(x: Tensor, draws: Draws) -> Tensor:
    """A power of brightness: ½ for photons, 1 for speckle, and below 0 after a camera's gamma."""
    power = draws.uniform(-0.4, 1.1) * draws.chance(0.45)
    channels = draws.uniform(0.7, 1.4, (3, 1, 1)).where(draws.chance(0.15), 1)
    return channels * ((x + draws.log_uniform(0.01, 0.2)) / 0.55).pow(power).clamp(max=2)


def _correlated(noise: Tensor, draws: Draws) -> Tensor:
    """White noise, or noise that channels or neighbours share, of the same deviation."""
    noise = noise.lerp(
        noise.mean(1, keepdim=True), draws.uniform(0, 1.2).clamp(max=1) * draws.chance(0.15)
    )
    offsets = torch.arange(noise.shape[-1], device=noise.device)
    blur = (-(((offsets[:, None] - offsets) / draws.uniform(0.35, 1.3)) ** 2) / 2).exp()
    noise = (blur @ noise @ blur).where(draws.chance(0.2), noise)
    noise = _demosaiced(noise, draws).where(draws.chance(0.1), noise)
    return noise / noise.std((1, 2, 3), keepdim=True)


def _demosaiced(x: Tensor, draws: Draws) -> Tensor:
    """As a sensor with Bayer's pattern sees it, with the gaps filled bilinearly.

    Most cameras fill red and blue in as differences from green.
    """
    odd = torch.arange(x.shape[-1], device=x.device) % 2
    colour = odd[:, None] + odd
    seen = torch.stack([colour == 0, colour == 1, colour == 2]).to(x)[None]
    tent = (1 + odd[:3]).outer(1 + odd[:3]).to(x).expand(3, 1, 3, 3)
    spread = partial(conv2d, weight=tent, padding=1, groups=3)

    def filled(x: Tensor) -> Tensor:
        return x.lerp(spread(x * seen) / spread(seen), 1 - seen)

    green = filled(x)[:, 1:2] * draws.chance(0.7)
    return green + filled(x - green)


def _with_impulses(y: Tensor, draws: Draws) -> Tensor:
    """Salt and pepper or random values, in whole pixels or in single channels."""
    lots, values = draws.uniform(shape=y.shape[1:]), draws.uniform(shape=y.shape[1:])
    whole = draws.chance(0.5) | is_grey(y)
    lots, values = lots[:, :1].where(whole, lots), values[:, :1].where(whole, values)
    salt_share = draws.uniform(-0.1, 1.1).where(draws.chance(0.25), 0.5)
    values = values.where(draws.chance(0.15), (values < salt_share).to(y))
    return values.where(lots < draws.log_uniform(0.003, 0.45), y)


def _compressed(x: Tensor, lowest: int, draws: Draws) -> Tensor:
    """At a log-uniform quality from the lowest to 96. Most encoders halve the colours."""
    # On the CPU, where the operator checks its tables without making a GPU wait.
    lots = stream("quality", draws.generator.initial_seed(), x.shape)
    quality = lowest * (96 / lowest) ** torch.rand(len(x), generator=lots)
    halving = 2 if torch.rand((), generator=lots) < 0.85 else 1
    return _saved(as_grey_as(x, Jpeg.of_quality(quality.round(), (halving, halving))(x)))


def _shrinking_weights(side: int, factor: int, draws: Draws) -> Tensor:
    """For each image, a matrix that shrinks its rows: (B, 1, side / factor, side)."""
    pixels = torch.arange(side, device=draws.like.device)
    offset = pixels - (factor * pixels[: side // factor, None] + (factor - 1) / 2)
    t = (offset / factor).abs()
    filters = torch.stack(
        [
            (t < 0.5).float(),  # Box.
            (t < 0.5).float(),
            (1 - t).clamp(min=0),  # Bilinear.
            _cubic(t),
            _cubic(t),
            t.sinc() * (t / 3).sinc() * (t < 3),  # Lanczos.
            _cubic(offset.abs()),  # Without antialiasing, as OpenCV shrinks.
            ((offset - 0.25).abs() < 0.5).float(),  # The nearest pixel.
            ((offset - 0.25).abs() < 0.5).float(),
            (offset == -(factor - 1) / 2).float(),  # Each block's first pixel.
        ]
    )
    chosen = filters[draws.uniform(0, len(filters), (1,)).long().clamp(max=len(filters) - 1)]
    return chosen / chosen.sum(-1, keepdim=True)


def _cubic(t: Tensor) -> Tensor:
    """Keys' kernel (1981), at distances t."""
    return (1 - 2.5 * t**2 + 1.5 * t**3).where(t < 1, -0.5 * (t - 1) * (t - 2) ** 2 * (t < 2))
