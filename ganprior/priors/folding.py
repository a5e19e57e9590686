"""A prior as searches run it: the same functions up to rounding, in fewer and quicker layers."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property, lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from ganprior import onednn
from ganprior.priors.prior import Prior
from ganprior.priors.product import Product
from ganprior.row_groups import AffineMap, padded, stamp

Layer = Callable[[Tensor], Tensor]

# oneDNN compiles anew for each number of rows, which costs a small dense network more than padding.
FEW_ROWS = 8, 24
LATER_GROUP = 16


def folded(prior: Prior, dtype: torch.dtype = torch.float32) -> Prior:
    """Its networks compute in `dtype`, and still take and give float32."""
    if isinstance(prior, Product):
        return _paired(folded(prior.first, dtype), folded(prior.second, dtype))
    if prior.architecture is None:  # A user's module may do anything in its forward pass.
        return prior
    return _folded(prior, dtype, tuple(map(stamp, (*prior.parameters(), *prior.buffers()))))


_paired = lru_cache(maxsize=2)(Product)


@lru_cache(maxsize=4)
def _folded(prior: Prior, dtype: torch.dtype, weights: tuple) -> Prior:
    assert prior.architecture is not None
    if prior.architecture.kind == "complex":  # There is no complex bfloat16.
        dtype = torch.float32
    assert prior.discriminator is not None
    return Prior(
        prior.architecture,
        Folded(prior.generator, dtype),
        Folded(prior.discriminator, dtype),
        prior.gaussian,
        encoder=prior.encoder and Folded(prior.encoder, dtype),
        inverse_curvature=prior.inverse_curvature,
    )


class Folded(nn.Module):
    """A frozen network, with batch normalisation merged into its weights when it is first used."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype
        weights = list(network.parameters())
        self.cheap = all(w.ndim < 4 for w in weights) and sum(map(torch.numel, weights)) < 2**20

    def forward(self, x: Tensor) -> Tensor:
        group = next((n for n in FEW_ROWS if n >= len(x)), LATER_GROUP) if self.cheap else 1
        return padded(self._through_layers, x.to(self.dtype), group).float()

    def _through_layers(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x

    @cached_property
    @torch.no_grad()
    def layers(self) -> list[Layer]:
        layers: list[nn.Module] = []
        for layer in _in_order(self.network):
            last = layers[-1] if layers else None
            if isinstance(layer, nn.BatchNorm1d) and isinstance(last, nn.Linear):
                layers[-1] = fuse_linear_bn_eval(last, layer)
            elif isinstance(layer, nn.BatchNorm2d) and isinstance(last, nn.ConvTranspose2d):
                layers[-1] = fuse_conv_bn_eval(last, layer, transpose=True)
            elif not isinstance(layer, nn.Dropout):
                layers.append(layer)
        return [_constant(layer.requires_grad_(False), self.dtype) for layer in layers]


def _constant(layer: nn.Module, dtype: torch.dtype) -> Layer:
    """With its weights read once. Spectral normalisation would compute them at every call."""
    if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
        weight, bias = layer.weight.to(dtype), layer.bias.to(dtype)
        if isinstance(layer, nn.Linear):
            return AffineMap(weight, bias)
        if isinstance(layer, nn.Conv2d):
            geometry: Any = layer.stride, layer.padding, layer.dilation, layer.groups
            return lambda x: conv2d(x, weight, bias, *geometry)
        if onednn.serves(weight) and onednn.Doubling.matches(layer):
            return partial(onednn.Through.apply, onednn.Doubling(weight, bias))
    return (layer if dtype == torch.float32 else deepcopy(layer).to(dtype)).forward


def _in_order(network: nn.Module) -> Iterator[nn.Module]:
    if isinstance(network, nn.Sequential):
        for child in network:
            yield from _in_order(child)
    else:
        yield network
