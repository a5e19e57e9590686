"""The deviation of white noise, where an image's own texture could be mistaken for it."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ganprior.posterior.model import BROADEST, Linearisation
from ganprior.posterior.saved_noise import noise_in
from ganprior.priors.stationary import opponent_colours
from ganprior.runtime.dct import dct
from ganprior.runtime.rows import mean_square

# The flattest share of the blocks shows the noise, if they are enough to give it within a tenth.
BLOCK, FLAT_SHARE, FEWEST_BLOCKS = 8, 0.1, 3
# A residual is weighed in larger blocks, since each may hold few measurements. By chance alone,
# the flattest have up to this many times less power than the mean.
RESIDUAL_BLOCK, SCATTER = 16, 1.5
# The filters' ridges against the operator's gain, and their steps of conjugate gradients.
FINEST_RIDGE, WIDE_RIDGE, FILTER_STEPS = 1e-4, 0.03, 8
# Against the model's, the contrast of a usual image, and how many times more its finest detail may
# have. The first counts for half where the filters differ by this share of the power.
USUAL_CONTRAST, MOST_CONTRAST, DOUBT = 0.7, 4, 0.3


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
    painted = coarse.sum(2) < 1e-10 * mean_square(y.flatten(1))
    lost = ((blocks == 0) | (blocks == 1)).flatten(2).any(2) | painted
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


def likeliest_noise(jacobian: Linearisation, visible: Tensor | None = None) -> Tensor:
    """(B, 1), from the measurements in which the Gaussian model expects least of an image.

    A filter K⁻¹ = (JΣJᵀ + ρI)⁻¹ picks those out, and finds a power of s² + a·t in them, where t is
    that of a draw from the model. A second, broader filter gives the image's contrast a.

    Args:
        visible: Another estimate that texture can only raise, (B, 1).
    """
    posterior, gain = jacobian.posterior, jacobian.gain
    covariance = posterior.covariance(broad := torch.full_like(gain, BROADEST))
    targets = jacobian.residual(), jacobian.probe("noise"), jacobian.times(posterior.draw(broad))
    gram = posterior.gram
    is_diagonal = gram and not torch.is_tensor(gram.basis) and jacobian.is_whole.all()

    def filtered(ridge: Tensor) -> list[Tensor]:
        return [jacobian.solve(covariance, ridge, b, FILTER_STEPS) for b in targets]

    if gram and is_diagonal:
        spectra, variances = list(map(gram.rotated, targets)), gram.variances(broad)

        def filtered(ridge: Tensor) -> list[Tensor]:
            return [spectrum / (variances + ridge) for spectrum in spectra]

    def powers(parts: list[Tensor]) -> tuple[Tensor, Tensor]:
        found, unit, modelled = map(mean_square, parts)
        return found / unit, modelled / unit

    rough, _ = powers(filtered(FINEST_RIDGE * gain))
    narrow = filtered(rough / 2 + 1e-3 * FINEST_RIDGE * gain)
    (power, texture), (wider, more) = powers(narrow), powers(filtered(rough + WIDE_RIDGE * gain))
    # Where the filters see nearly the same, they cannot tell, and the contrast is the usual one.
    apart = (more - texture).relu()
    weight = apart / (apart + DOUBT * power)
    contrast = (
        weight * ((wider - power) / apart).nan_to_num().relu() + (1 - weight) * USUAL_CONTRAST
    )
    if visible is None:
        variance = (power - contrast * texture).minimum(_in_flat_parts(jacobian, *narrow[:2]))
    else:
        variance = visible.square().minimum(power - contrast * texture / 2)
    least = power - MOST_CONTRAST * contrast.clamp(min=1) * texture
    return variance.maximum(least).nan_to_num().relu().sqrt().clamp(*posterior.known_noise)


def _in_flat_parts(jacobian: Linearisation, residual: Tensor, unit: Tensor) -> Tensor:
    """Noise is everywhere, and texture is not. So the least power in any part bounds the noise."""

    def local_energy(measured: Tensor) -> Tensor:
        images = jacobian.posterior.images(jacobian.transposed(measured)).flatten(1, -3)
        return avg_pool2d(images.square().mean(1), RESIDUAL_BLOCK, ceil_mode=True).flatten(1)

    ratios = local_energy(residual) / local_energy(unit)
    return SCATTER * ratios.nanquantile(FLAT_SHARE, 1, keepdim=True).nan_to_num(torch.inf)
