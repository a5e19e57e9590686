"""The deviation of white noise, where an image's own texture could be mistaken for it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ganprior.optim.conjugate_gradient import roughly_solve
from ganprior.posterior.conditioning import factorised
from ganprior.posterior.model import BROADEST, Covariance, Linearisation
from ganprior.posterior.saved_noise import noise_in
from ganprior.priors.stationary import opponent_colours
from ganprior.problem import Problem
from ganprior.runtime.dct import dct
from ganprior.runtime.rows import flat, mean_square

# The flattest share of the blocks shows the noise, if they are enough to give it within a tenth.
BLOCK, FLAT_SHARE, FEWEST_BLOCKS = 8, 0.1, 3
# A residual is weighed in larger blocks, since each may hold few measurements. By chance alone,
# the flattest have up to this many times less power than the mean.
RESIDUAL_BLOCK, SCATTER = 16, 1.5
# Their median is within `SCATTER` of the truth, at three standard errors.
FEWEST_SQUARES = 100
# The filters' ridges against the operator's gain, and their steps of conjugate gradients.
BOUND_RIDGE, FINEST_RIDGE, WIDE_RIDGE, FILTER_STEPS = 1e-5, 1e-4, 0.03, 8
# Up to so many values, there may be no flat part, so these steps seek the faintest measurements.
# Those may be few, and show this many times too little variance by chance.
FEW_VALUES, BOUND_STEPS, BOUND_SCATTER = 2**14, 40, 4
# Up to so many values, the exact likelihood takes a fraction of a second. Twice its logarithm must
# gain this much over no noise, which is three standard errors.
MOST_EXACT, CLEAR_EVIDENCE = 1024, 9
# Of conjugate gradients, to fill the gaps in an image.
GAP_STEPS = 24
# Against the model's, the contrast that is assumed in doubt. It is high, since texture taken for
# noise costs 1 dB and the reverse little. It counts half where the filters differ by this share.
ASSUMED_CONTRAST, DOUBT = 2.5, 0.3
# In a sinogram, strong outlines leak into the wider filter and overstate the contrast tenfold.
MOST_SPECTRAL_CONTRAST = 1.2
# An image's finest detail has at most so many times the power that its contrast suggests.
MOST_TEXTURE = 4
# About so many values show whether y was rounded, to a step of at least this share of its range.
LATTICE_VALUES, FINEST_STEP = 4096, 1e-3
# Values of one level differ by less than this share, which is float32's rounding.
EQUAL = 1e-6


def rounding_noise(problem: Problem) -> Tensor:
    """Δ/√12, (B,), where y has been rounded to multiples of Δ, and otherwise 0."""
    values = flat(problem.y.where(problem.operator.observed(problem.y), torch.nan))
    values = values[:, :: 2 * (values.shape[1] // (2 * LATTICE_VALUES)) + 1].sort(1).values
    low, high = values[:, :1], values.nan_to_num(-torch.inf).amax(1, keepdim=True)
    gaps = values.diff(prepend=low)
    step = gaps.where(gaps > FINEST_STEP * (high - low), torch.inf).amin(1, keepdim=True)
    strays = ((values / step - (values / step).round()).abs() > 0.1).any(1)
    # Beside one huge value, all the others would pass for a single level.
    strays |= ((gaps > EQUAL * values.abs()) & (gaps < step / 2)).any(1)
    # A drawing in black and white also gives few values, though exactly, and mostly those two.
    inner = ((values > low) & (values < high)).sum(1) > values.isfinite().sum(1) / 2
    return (step[:, 0] / 12**0.5).where(inner & ~strays & step[:, 0].isfinite(), 0)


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
    flattest = coarse <= coarse.nanquantile(FLAT_SHARE, 1, keepdim=True)
    variance = fine.mean(2).where(flattest, torch.nan).nanmean(1, keepdim=True)
    enough = (flattest.sum(1, keepdim=True) >= FEWEST_BLOCKS) & variance.isfinite()
    return variance.sqrt().where(enough, noise_in(y).view(-1, 1))


def most_noise_between_gaps(y: Tensor, known: Tensor) -> Tensor:
    """A bound, (B, 1), from the 2 × 2 squares that a mask has left whole, if there are enough.

    Text has no flat block, but most of its squares are flat.
    """
    y = y.where(known, torch.nan)
    squares = y.diff(dim=2).diff(dim=3).isfinite().flatten(1).sum(1, keepdim=True)
    return (SCATTER * noise_in(y).view(-1, 1)).where(squares >= FEWEST_SQUARES, torch.inf)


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


class Filtered(NamedTuple):
    """What a filter leaves of the residual, of unit noise, and of a draw from the model."""

    residual: Tensor
    unit: Tensor
    draw: Tensor

    @property
    def power(self) -> Tensor:
        """s² + a·t, for noise of deviation s and an image of a times the model's contrast."""
        return mean_square(self.residual) / mean_square(self.unit)

    @property
    def texture(self) -> Tensor:
        """t."""
        return mean_square(self.draw) / mean_square(self.unit)


def likeliest_noise(jacobian: Linearisation, visible: Tensor | None = None) -> Tensor:
    """(B, 1), from the measurements in which the Gaussian model expects least of an image.

    The filter (JΣJᵀ + ρI)⁻¹ picks those out. A second, with a larger ρ, gives the image's contrast.

    Args:
        visible: Another estimate, which texture can only raise, (B, 1).
    """
    filtered, gain = _filters(jacobian), jacobian.gain
    narrow, contrast = _faintest_and_contrast(filtered, gain)
    gram = jacobian.posterior.gram
    if visible is not None:
        variance = visible.square().minimum(narrow.power - contrast * narrow.texture / MOST_TEXTURE)
    elif gram and gram.is_spectrum:
        variance = narrow.power - contrast.clamp(max=MOST_SPECTRAL_CONTRAST) * narrow.texture
        variance = variance.minimum(noise_in_flat_blocks(jacobian.posterior.problem.y).square())
    else:
        variance = narrow.power - contrast * narrow.texture
        variance = variance.minimum(_in_flat_parts(jacobian, narrow))
    variance = variance.maximum(_beyond_texture(narrow, contrast))
    # Measurements that repeat each other differ by noise alone.
    repeats = filtered(FINEST_RIDGE * gain, white=True)
    variance = repeats.power.where(
        _beyond_texture(repeats, contrast) > 0.75 * repeats.power, variance
    )
    # Or they nearly do, as the two halves of k-space do under a phase, and take more steps to find.
    nearly_repeats = (repeats.texture < narrow.texture) & (gram is None)
    if (is_worth_it := nearly_repeats | (jacobian.measured.shape[1] <= FEW_VALUES)).any():
        faintest = _in_faintest(jacobian)
        least = _beyond_texture(faintest, contrast) * (faintest.texture < narrow.texture)
        bounded = faintest.power.where(variance > BOUND_SCATTER * faintest.power, variance)
        variance = bounded.maximum(least).where(is_worth_it, variance)
    variance = _by_marginal_likelihood(jacobian, variance)
    return jacobian.posterior.within_limits(variance.nan_to_num().relu().sqrt())


def least_noise(jacobian: Linearisation) -> Tensor:
    """(R, 1): what the faintest measurements hold beyond any likely texture."""
    narrow, contrast = _faintest_and_contrast(_filters(jacobian), jacobian.gain)
    return _beyond_texture(narrow, contrast).nan_to_num().relu().sqrt()


def _beyond_texture(filtered: Filtered, contrast: Tensor) -> Tensor:
    return filtered.power - MOST_TEXTURE * contrast.clamp(min=1) * filtered.texture


def _faintest_and_contrast(
    filtered: Callable[..., Filtered], gain: Tensor
) -> tuple[Filtered, Tensor]:
    """What the narrow filter leaves, and the image's power over the model's."""
    rough = filtered(FINEST_RIDGE * gain).power
    narrow, wide = filtered(rough / 2 + FINEST_RIDGE**2 * gain), filtered(rough + WIDE_RIDGE * gain)
    # Where the filters see nearly the same, they cannot tell.
    apart = (wide.texture - narrow.texture).relu()
    contrast = ((wide.power - narrow.power) / apart).nan_to_num(posinf=0).relu()
    doubt = (DOUBT * narrow.power / (apart + DOUBT * narrow.power)).nan_to_num()
    return narrow, contrast.lerp(torch.full_like(contrast, ASSUMED_CONTRAST), doubt)


def _by_marginal_likelihood(jacobian: Linearisation, variance: Tensor) -> Tensor:
    """The likeliest s² if r ~ N(0, a·JΣJᵀ + s²I), where r is short and clearly holds noise."""
    posterior, variance = jacobian.posterior, variance.clone()
    problem, (source, *others), live = posterior.problem, posterior.sources, jacobian.is_responsive
    if others or not posterior.linear or live.shape[1] > MOST_EXACT:
        return variance
    for row, residual in enumerate(jacobian.residual()):
        if row == 0 or problem.operator.images:
            number = torch.tensor([row], device=live.device)
            gains, basis = factorised(problem, number, live[row], source.gaussian.covariance_times)
        count = int(live[row].sum())
        powers, squares = gains[-count:].relu(), (residual @ basis)[-count:].square()
        ratios = powers[-1] * torch.logspace(-7, 1, 100, device=live.device)  # s²/a
        totals = powers + ratios[:, None]
        contrasts = (squares / totals).mean(1)
        costs = count * contrasts.log() + totals.log().sum(1)
        if costs[0] - costs.min() > CLEAR_EVIDENCE:
            variance[row] = (contrasts * ratios)[costs.argmin()]
    return variance


def _in_faintest(jacobian: Linearisation) -> Filtered:
    """By (JJᵀ + ρI)⁻¹ itself, whose peaks under a shake or gaps no spectrum has."""
    residual, ridge = jacobian.residual(), BOUND_RIDGE * jacobian.gain
    others = jacobian.probe("bound"), _measured_draw(jacobian)
    # At the residual's scale, or the steps would be fitted to the largest alone.
    scales = [(mean_square(residual) / mean_square(each)).sqrt() for each in others]
    targets = residual, *map(torch.mul, others, scales, strict=True)
    residual, *scaled = jacobian.solve_alike(Covariance(), ridge, targets, BOUND_STEPS)
    return Filtered(residual, *map(torch.div, scaled, scales, strict=True))


def _measured_draw(jacobian: Linearisation) -> Tensor:
    return jacobian.times(jacobian.posterior.draw(torch.full_like(jacobian.gain, BROADEST)))


def _filters(jacobian: Linearisation) -> Callable[..., Filtered]:
    """ρ ↦ the filter (JΣJᵀ + ρI)⁻¹, or with `white`, (JJᵀ + ρI)⁻¹."""
    posterior, gram, scale = jacobian.posterior, jacobian.posterior.gram, jacobian.gain.sqrt()
    model = posterior.covariance(broad := torch.full_like(scale, BROADEST))
    targets = [jacobian.residual(), jacobian.probe("noise"), _measured_draw(jacobian)]

    def by_steps(ridge: Tensor, white: bool = False) -> Filtered:
        # At the others' scale, or the steps would be fitted to the unit noise alone.
        scaled = targets[0], scale * targets[1], targets[2]
        covariance = Covariance() if white else model
        residual, unit, draw = jacobian.solve_alike(covariance, ridge, scaled, FILTER_STEPS)
        return Filtered(residual, unit / scale, draw)

    if not (gram and gram.is_spectrum):
        ridge = FINEST_RIDGE * jacobian.gain
        targets = [b - jacobian.times(jacobian.explain_smoothly(b, ridge)) for b in targets]
        return by_steps
    spectra, gaps = list(map(gram.rotated, targets)), ~jacobian.observed

    def by_spectrum(ridge: Tensor, white: bool = False) -> Filtered:
        variances = gram.variances(None if white else broad) + ridge
        if not gaps.any():
            return Filtered(*(spectrum / variances for spectrum in spectra))
        inverse = gram.inverse(variances)

        def filtered(b: Tensor) -> Tensor:
            """With the gaps filled so that the filter leaves nothing there."""
            filling = roughly_solve(lambda v: gaps * inverse(v), -(gaps * inverse(b)), GAP_STEPS)
            return gram.rotated(b + filling) / variances

        return Filtered(*map(filtered, targets))

    return by_spectrum


def _in_flat_parts(jacobian: Linearisation, filtered: Filtered) -> Tensor:
    """Noise is everywhere, and texture is not. So the least power in any part bounds the noise."""

    def local_energy(measured: Tensor) -> Tensor:
        images = jacobian.posterior.images(jacobian.transposed(measured)).flatten(1, -3)
        return avg_pool2d(images.square().mean(1), RESIDUAL_BLOCK, ceil_mode=True).flatten(1)

    ratios = local_energy(filtered.residual) / local_energy(filtered.unit)
    return SCATTER * ratios.nanquantile(FLAT_SHARE, 1, keepdim=True).nan_to_num(torch.inf)
