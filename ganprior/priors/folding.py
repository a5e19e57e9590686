"""A prior as searches run it: the same functions up to rounding, in fewer and quicker layers."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property, lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, pixel_shuffle
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from ganprior.priors.prior import Network, Prior, Product
from ganprior.runtime.kernels import AffineMap, padded, version_of

# oneDNN compiles anew for each number of rows, which costs a small dense network more than padding.
# So it is padded to the first of these that holds its rows, or else to a multiple of the next.
FEW_ROWS, LATER_GROUP = (8, 24), 16
SMALL_NETWORK = 2**20
# A transposed convolution to fewer channels than this leaves most of each vector idle.
NARROW = 4


def folded(prior: Prior, dtype: torch.dtype = torch.float32) -> Prior:
    """Its generator, discriminator and encoder compute in `dtype`, and take and give float32.

    A user's own modules are left as they are, since their forward pass may do anything.
    """
    if isinstance(prior, Product):
        return _paired(folded(prior.first, dtype), folded(prior.second, dtype))
    if prior.architecture is None:
        return prior
    parts = prior.generator, prior.discriminator, prior.encoder
    versions = tuple(map(version_of, (*prior.parameters(), *prior.buffers())))
    # There is no complex bfloat16.
    dtype = torch.float32 if prior.architecture.kind == "complex" else dtype
    return _folded(prior, dtype, tuple(map(id, parts)), versions)


_paired = lru_cache(maxsize=2)(Product)


@lru_cache(maxsize=4)
def _folded(prior: Prior, dtype: torch.dtype, *changes_with_the_parts: object) -> Prior:
    parts = {name: getattr(prior, name) for name in ("generator", "discriminator", "encoder")}
    ours = {name: Folded(p, dtype) for name, p in parts.items() if hasattr(p, "architecture")}
    return prior.with_parts(**ours, inverse_curvature=prior.inverse_curvature)


class Folded(nn.Module):
    """A frozen network, with batch normalisation merged into its weights when it is first used."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype, self.architecture = network, dtype, network.architecture
        weights = list(network.parameters())
        is_dense = all(weight.ndim < 4 for weight in weights)
        self.is_small = is_dense and sum(map(torch.numel, weights)) < SMALL_NETWORK
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        group = next((n for n in FEW_ROWS if n >= len(x)), LATER_GROUP) if self.is_small else 1
        return padded(self._through_layers, x.to(self.dtype), group).float()

    def _through_layers(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x

    @cached_property
    @torch.no_grad()
    def layers(self) -> list[Network]:
        layers: list[nn.Module] = []
        for layer in in_order(self.network):
            last = layers[-1] if layers else None
            if isinstance(layer, nn.BatchNorm1d) and isinstance(last, nn.Linear):
                layers[-1] = fuse_linear_bn_eval(last, layer)
            elif isinstance(layer, nn.BatchNorm2d) and isinstance(last, nn.ConvTranspose2d):
                layers[-1] = fuse_conv_bn_eval(last, layer, transpose=True)
            elif not isinstance(layer, nn.Dropout):
                layers.append(layer)
        return [_constant(layer.requires_grad_(False), self.dtype) for layer in layers]


def _constant(layer: Any, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """With its weights read once. Spectral normalisation would compute them at every call."""
    if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
        weight, bias = layer.weight.to(dtype), layer.bias.to(dtype)
        if isinstance(layer, nn.Linear):
            return AffineMap(weight, bias)
        if isinstance(layer, nn.ConvTranspose2d):
            return _doubling(weight, bias)
        geometry: Any = {"stride": layer.stride, "padding": layer.padding}
        return partial(conv2d, weight=_channels_last(weight), bias=bias, **geometry)
    return (layer if dtype == torch.float32 else deepcopy(layer).to(dtype)).forward


def _doubling(weight: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """The generators' transposed convolution: 4 × 4, with a stride of 2 and a padding of 1."""
    if weight.shape[1] >= NARROW:
        weight = _channels_last(weight)
        return lambda x: conv_transpose2d(_channels_last(x), weight, bias, stride=2, padding=1)
    # Each of the output's four phases is a 2 × 2 convolution.
    taps = weight.unflatten(3, (2, 2)).unflatten(2, (2, 2)).flip(2, 4).permute(1, 3, 5, 0, 2, 4)
    taps, bias = _channels_last(taps.flatten(0, 2)), bias.repeat_interleave(4)

    def by_phases(x: Tensor) -> Tensor:
        phases = conv2d(x, taps, bias, padding=1).contiguous()
        return pixel_shuffle(phases, 2)[..., 1:-1, 1:-1].contiguous()

    return by_phases


def _channels_last(x: Tensor) -> Tensor:
    """The layout in which convolutions are quickest."""
    return x.contiguous(memory_format=torch.channels_last)


def in_order(network: nn.Module) -> Iterator[nn.Module]:
    """The layers of nested `Sequential`s. A module with its own `forward` is one layer."""
    if isinstance(network, nn.Sequential) and type(network).forward is nn.Sequential.forward:
        for child in network:
            yield from in_order(child)
    else:
        yield network
