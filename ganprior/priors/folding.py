"""The generator as searches run it: the same function, in fewer and quicker layers."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from ganprior.priors.prior import Prior
from ganprior.priors.product import Product, pair
from ganprior.row_groups import rows_times


def quickly(prior: Prior, z: Tensor) -> Tensor:
    """`prior(z)`, up to rounding."""
    if isinstance(prior, Product):
        first, second = z.tensor_split([prior.first.latent_dim], 1)
        return pair(quickly(prior.first, first), quickly(prior.second, second))
    # A user's module may do anything in its forward pass, so it is left as it is.
    return (
        _folded(prior.generator, prior.device)(z).contiguous() if prior.architecture else prior(z)
    )


@lru_cache(maxsize=4)
def _folded(generator: nn.Module, device: torch.device) -> nn.Module:
    layers: list[nn.Module] = []
    for layer in _in_order(generator):
        last = layers[-1] if layers else None
        if isinstance(layer, nn.BatchNorm1d) and isinstance(last, nn.Linear):
            layers[-1] = fuse_linear_bn_eval(last, layer)
        elif isinstance(layer, nn.BatchNorm2d) and isinstance(last, nn.ConvTranspose2d):
            layers[-1] = fuse_conv_bn_eval(last, layer, transpose=True)
        else:
            layers.append(layer)
    quick = (_Affine(layer) if isinstance(layer, nn.Linear) else layer for layer in layers)
    return nn.Sequential(*quick).requires_grad_(False)


def _in_order(network: nn.Module) -> list[nn.Module]:
    if not isinstance(network, nn.Sequential):
        return [network]
    return [layer for child in network for layer in _in_order(child)]


class _Affine(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return rows_times(x, self.layer.weight.T) + self.layer.bias
