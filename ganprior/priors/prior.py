"""A prior: what was learned about a kind of image, as a set of optional parts."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from inspect import isfunction, ismethod, signature
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from ganprior.errors import InputError, NotApplicable, first_line
from ganprior.priors.gaussian import Gaussian
from ganprior.priors.stationary import NATURAL, Stationary
from ganprior.runtime.batching import in_passes
from ganprior.runtime.seeds import seeded_weights
from ganprior.tuning import Tuning

type Network = Callable[[Tensor], Tensor]

# Each part, and what an error calls it.
PARTS = {
    "generator": "a generator",
    "discriminator": "a discriminator",
    "encoder": "an encoder",
    "gaussian": "a Gaussian model (gaussian)",
    "denoiser": "a denoiser",
    "sharpener": "a sharpener",
}
# Kernels that add in no fixed order move a pixel by about 1e-6. A level of 255 is 4e-3.
OWN_NOISE = 1e-4


class Prior(nn.Module):
    """Each part is an attribute of its name, or None. `prior(z)` runs the generator.

    A part may be a module or any function. Parts are frozen: a module that could still train is
    copied, and the original is left as it is. Images are (B, C, H, W) on [0, 1].

    Args:
        generator: G: z ~ N(0, I), (B, k) → images.
        discriminator: Images → the logit of P(real), (B,).
        encoder: A noisy generated image → its z.
        gaussian: The mean and covariance of the images.
        denoiser: D: images with white noise, and its deviation σ, (B,) → clean images.
        sharpener: `auto`'s mean and its hints, (B, 4, C, H, W) → realistic images.
        latent_dim: k, if the generator has no attribute of that name.
        inverse_curvature: (k, k). It shortens searches, which measure a rough one if it is absent.
        tuning: The settings that suit this prior.
        info: Plain facts about the training, such as the dataset's name.

    Attributes:
        image_shape: (C, H, W) if any part is for one shape, and otherwise None.
        architecture: What `train-generator` built the generator from, or None.
    """

    inverse_curvature: Tensor | None

    def __init__(
        self,
        *,
        generator: Network | None = None,
        discriminator: Network | None = None,
        encoder: Network | None = None,
        gaussian: Gaussian | Stationary | None = None,
        denoiser: Callable[[Tensor, Tensor], Tensor] | None = None,
        sharpener: Network | None = None,
        latent_dim: int = 0,
        inverse_curvature: Tensor | None = None,
        tuning: Tuning | None = None,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.generator = frozen("generator", generator)
        self.discriminator = frozen("discriminator", discriminator)
        self.encoder = frozen("encoder", encoder)
        self.gaussian = gaussian
        self.denoiser = frozen("denoiser", _taking_sigma(denoiser))
        self.sharpener = frozen("sharpener", sharpener)
        self.register_buffer("inverse_curvature", inverse_curvature)
        self.tuning, self.info = tuning or Tuning(), dict(info or {})
        self.architecture = getattr(generator, "architecture", None)
        self.latent_dim = latent_dim or getattr(self.architecture or generator, "latent_dim", 0)
        self.image_shape = self._shared_shape()
        self.eval()

    def forward(self, z: Tensor) -> Tensor:
        """G(z), for z of shape (B, k)."""
        generator = self.part("generator")
        if z.shape[1:] != (self.latent_dim,):
            raise InputError(f"z must have shape (B, {self.latent_dim}), not {tuple(z.shape)}")
        return generator(z).contiguous()

    def generate(self, z: Tensor) -> Tensor:
        """G(z) for any number of rows, in bounded memory."""
        return in_passes(lambda rows: (self(z[rows]),), z, self.fixed_shape)[0]

    def part(self, name: str) -> Any:
        """That part, or an error that says that it is missing."""
        if (part := getattr(self, name)) is None:
            raise NotApplicable(f"this needs a prior with {PARTS[name]}")
        return part

    def gaussian_for(self, shape: tuple[int, ...], device: torch.device) -> Gaussian:
        """Its Gaussian model, or else that of photographs, for images of this shape."""
        own = self.gaussian or getattr(self.denoiser, "gaussian", None)
        if isinstance(own, Gaussian):
            return own.to(device)
        return (own if isinstance(own, Stationary) else NATURAL).at(tuple(shape), device)

    def with_parts(self, **changes: Any) -> Prior:
        """A prior that shares this one's parts and settings, but for these. None removes a part."""
        of_generator = () if "generator" in changes else ("latent_dim", "inverse_curvature")
        kept = {name: getattr(self, name) for name in (*PARTS, *of_generator, "tuning", "info")}
        return Prior(**kept | changes)

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """`image_shape`, for callers that cannot do without one."""
        if self.image_shape is None:
            raise NotApplicable("this needs a prior for images of one shape")
        return self.image_shape

    @property
    def device(self) -> torch.device | None:
        """Where its weights are. A prior of plain functions has none, and follows y."""
        return next((each.device for each in chain(self.parameters(), self.buffers())), None)

    def train(self, mode: bool = True) -> Self:
        # In training mode, batch normalisation would couple the rows of a batch.
        return super().train(False)

    def _shared_shape(self) -> tuple[int, ...] | None:
        sized: tuple[Any, ...] = self.architecture, self.gaussian, self.denoiser
        shapes = {tuple(part.image_shape) for part in sized if hasattr(part, "image_shape")}
        if self.generator is not None and self.architecture is None:
            if not self.latent_dim:
                raise InputError("give the generator's latent_dim, or use Wrapped")
            z = torch.zeros(2, self.latent_dim, device=self.device)
            shapes.add(tuple(try_generator(self.generator, z).shape[1:]))
        if len(shapes) > 1:
            raise InputError(f"the prior's parts are for images of different shapes: {shapes}")
        return next(iter(shapes), None)


class Product(Prior):
    """Two independent priors as one, for mixtures: z = (z₁, z₂) → pairs, (B, 2, C, H, W)."""

    def __init__(self, first: Prior, second: Prior) -> None:
        if len({first.device, second.device} - {None}) > 1:
            raise InputError(
                f"the priors are on different devices: {first.device}, {second.device}"
            )
        # The generator with more latents is the harder one to search.
        super().__init__(tuning=max(first, second, key=lambda prior: prior.latent_dim).tuning)
        self.first, self.second = first, second
        if first.image_shape and second.image_shape:
            self.image_shape = 2, *_larger(first.image_shape, second.image_shape)
        if first.generator is not None and second.generator is not None:
            self.generator = partial(_generate_pair, first, second)
            self.latent_dim = first.latent_dim + second.latent_dim


def pair(first: Tensor, second: Tensor) -> Tensor:
    """Two batches as pairs. The smaller images are enlarged, and grey ones repeated to colour."""
    size = _larger(first.shape[2:], second.shape[2:])
    enlarged = (
        x if x.shape[2:] == size else interpolate(x, size, mode="bilinear") for x in (first, second)
    )
    return torch.stack(torch.broadcast_tensors(*enlarged), 1)


def as_prior(prior: object) -> Prior:
    """What a caller gives as a prior: one, or a pair of them."""
    if isinstance(prior, tuple | list) and len(prior) == 2:
        return Product(*map(as_prior, prior))
    if not isinstance(prior, Prior):
        raise InputError(
            f"the prior must come from load_prior, Prior or Wrapped; it is a {type(prior).__name__}"
        )
    return prior


@torch.inference_mode(False)  # Solvers differentiate through these weights.
def frozen(name: str, part: Any) -> Any:
    """The part itself if it cannot change, and otherwise a copy in eval mode without gradients."""
    if part is not None and not callable(part):
        raise InputError(f"the {name} must be a module or a function, not a {type(part).__name__}")
    if not isinstance(part, nn.Module):
        return part
    if not part.training and not any(weight.requires_grad for weight in part.parameters()):
        return part
    # Spectral and weight normalisation keep a computed weight, which cannot be copied as it is.
    held = [value for module in part.modules() for value in vars(module).values()]
    computed = {id(t): t.detach().clone() for t in held if torch.is_tensor(t) and not t.is_leaf}
    shared = {id(each): each for each in held if isinstance(each, Gaussian)}  # A denoiser's.
    with torch.no_grad():  # Or TorchScript's copies would be results, and not weights.
        return deepcopy(part, computed | shared).float().requires_grad_(False).eval()


def _taking_sigma(denoiser: Any) -> Any:
    function = getattr(denoiser, "forward", denoiser)
    try:
        if isfunction(function) or ismethod(function):
            signature(function).bind("x", "sigma")
    except TypeError as error:
        raise InputError(f"the denoiser must be a function of (x, sigma): {error}") from error
    return denoiser


def try_generator(generator: Network, z: Tensor) -> Tensor:
    """G(z), or an error that says how a user's generator falls short."""
    try:
        with torch.no_grad(), seeded_weights("trial"):  # It may draw from the global generator.
            x, again = generator(z), generator(z)
    except InputError:
        raise
    except (
        AssertionError,
        AttributeError,
        IndexError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"the generator fails on this latent_shape: {first_line(error)}"
        ) from error
    if x.ndim != 4 or len(x) != len(z):
        raise InputError(f"the generator must give (B, C, H, W), not {tuple(x.shape)}")
    if (x - again).abs().max() > OWN_NOISE:
        raise InputError(
            "the generator draws its own noise, so one z gives different images; make that noise "
            "part of z, or constant, as Wrapped(..., options={'noise_mode': 'const'}) does for "
            "StyleGAN"
        )
    return x


def _larger(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    return tuple(max(sides) for sides in zip(first, second, strict=True))


def _generate_pair(first: Prior, second: Prior, z: Tensor) -> Tensor:
    split = first.latent_dim
    if first is second:  # One pass serves both.
        return first(z.reshape(-1, split)).unflatten(0, (-1, 2))
    return pair(first(z[:, :split]), second(z[:, split:]))
