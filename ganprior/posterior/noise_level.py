"""The deviation of white noise, where an image's own texture could be mistaken for it."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ganprior.posterior.model import Linearisation
from ganprior.posterior.saved_noise import noise_in
from ganprior.priors.stationary import opponent_colours
from ganprior.runtime.dct import dct

# The flattest share of the blocks shows the noise, if they are enough to give it within a tenth.
BLOCK, FLAT_SHARE, FEWEST_BLOCKS = 8, 0.1, 3
# A residual is weighed in larger blocks, since each may hold few measurements, and at these ranks.
RESIDUAL_BLOCK, RANKS = 16, (0.05, 0.3)


def noise_in_flat_blocks(y: Tensor) -> Tensor:
    """(B, 1), from the finest detail of the blocks that have least other detail.

    After Ponomarenko et al. 2007. With too few such blocks, it is `noise_in`.
    """
    side = min(BLOCK, *y.shape[2:])
    blocks = y.unfold(2, side, side).unfold(3, side, side).flatten(1, 3)
    power, index = dct(blocks).square(), torch.arange(side, device=y.device)
    frequency = index[:, None] + index
    coarse, fine = power[..., (frequency > 0) & (frequency <= side)], power[..., frequency > side]
    # Clipped or painted blocks have lost their noise.
    lost = ((blocks == 0) | (blocks == 1)).flatten(2).any(2) | (coarse.sum(2) < 1e-10)
    coarse = coarse.sum(2).masked_fill(lost, torch.nan)
    flat = coarse <= coarse.nanquantile(FLAT_SHARE, 1, keepdim=True)
    variance = fine.mean(2).where(flat, torch.nan).nanmean(1, keepdim=True)
    enough = (flat.sum(1, keepdim=True) >= FEWEST_BLOCKS) & variance.isfinite()
    return variance.sqrt().where(enough, noise_in(y).view(-1, 1))


def noise_beside_texture(y: Tensor, most_texture: float = torch.inf) -> Tensor:
    """`noise_in_flat_blocks` of the colour differences, which hold little of an image's texture.

    Args:
        most_texture: If the whole image shows so many times more, its noise is taken to be grey.
    """
    noise = noise_in_flat_blocks(y)
    if y.shape[1] != 3:
        return noise
    colours = noise_in_flat_blocks(opponent_colours(y)[:, 1:])
    believed = (colours > 1e-5) & (noise < most_texture * colours)  # Grey may be stored as colour.
    return noise.minimum(colours).where(believed, noise)


def noise_in_residual(jacobian: Linearisation) -> Tensor:
    """(B, 1), from what the smooth estimate at the `jacobian`'s point leaves unexplained.

    That is noise, which is everywhere, and texture. So the blocks' energies are extrapolated to a
    block with no texture, in the faintest colour. In grey, even texture still looks like noise.
    There the estimate is halved, since too little costs 0.2 dB and too much 0.9.
    """

    def local_energy(measured: Tensor) -> Tensor:
        images = jacobian.posterior.images(jacobian.transposed(measured)).flatten(1, -3)
        images = opponent_colours(images) if images.shape[1] == 3 else images
        return avg_pool2d(images.square(), RESIDUAL_BLOCK, ceil_mode=True).flatten(2)

    ratios = local_energy(jacobian.residual()) / local_energy(jacobian.probe("unit"))
    flattest, flat = ratios.nanquantile(ratios.new_tensor(RANKS), 2)
    variances = (flattest - (flat - flattest) / 2).maximum(flattest / 4)
    variance = variances.where(variances.isfinite(), torch.inf).amin(1, keepdim=True)
    noise = variance.nan_to_num(posinf=0).relu().sqrt()
    return noise if ratios.shape[1] == 3 else noise / 2
