"""A Gaussian model for images of any size: the same at every place and in every direction."""

import math
from collections.abc import Iterable
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ganprior.priors.gaussian import Gaussian
from ganprior.runtime.dct import dct

# Brightness and two opponent colours, as rows. In photographs they are nearly independent.
COLOUR_AXES = normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
# The spectrum is kept at this many frequencies, half an octave apart, down from the highest.
BANDS = 12


class Stationary(nn.Module):
    """x ~ N(mean, Σ), with Σ diagonal in the DCT of each opponent colour.

    The variance depends only on the frequency's length f. Below the lowest band it goes on as 1/f²,
    which is also the whole of the unfitted model, as in photographs (Field 1987).

    Attributes:
        mean: Of all values.
        log_power: The log variance of each colour in each band, (3, BANDS).
    """

    mean: Tensor
    log_power: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(0.5))
        at_highest = torch.tensor([[3e-3], [1e-4], [1e-4]])
        self.register_buffer("log_power", (at_highest * 2.0 ** torch.arange(BANDS)).log())

    def at(self, shape: tuple[int, ...], device: torch.device) -> Gaussian:
        """For images of one shape. Any number of channels but three counts as independent greys."""
        return _at(self, shape, device)

    def power(self, frequency: Tensor) -> Tensor:
        """The variance of each colour, (3, ...), at frequencies where 1 is Nyquist's."""
        band, log_power = _band(frequency), self.log_power.to(frequency.device)
        above = band.floor().clamp(max=BANDS - 2).long()
        within = log_power[:, above].lerp(log_power[:, above + 1], (band - above).clamp(max=1))
        return within.exp() * 2 ** (band - BANDS + 1).clamp(min=0)


# For a prior that has no Gaussian model.
NATURAL = Stationary()


def fit_stationary(batches: Iterable[Tensor]) -> Stationary:
    """From colour images, (B, 3, H, W). Bands that they are too small to show stay at 1/f²."""
    count, mean, power = 0, torch.zeros(()), torch.zeros(())
    for x in batches:
        count, mean = count + len(x), mean + x.mean((1, 2, 3)).sum()
        power = power + dct(opponent_colours(x)).square().sum(0)
    model, bands = Stationary(), _band(_frequencies(power.shape[1:], power.device)).round()
    bands[0, 0] = -1  # The images' mean brightness is no frequency.
    model.mean.fill_(mean / count)
    for band in range(BANDS):
        fitted = (power[:, bands == band].mean(1) / count + 1e-8).log().cpu()
        extrapolated = model.log_power[:, band - 1] + math.log(2)
        model.log_power[:, band] = fitted.where(~fitted.isnan(), extrapolated)
    return model


def opponent_colours(x: Tensor) -> Tensor:
    return torch.einsum("ac,bchw->bahw", COLOUR_AXES.to(x), x)


@lru_cache(maxsize=4)
def _at(model: Stationary, shape: tuple[int, ...], device: torch.device) -> Gaussian:
    power, axes = model.power(_frequencies(shape[1:], device)), COLOUR_AXES.to(device)
    if shape[0] != 3:
        power, axes = power[:1].expand(shape) / 3, torch.eye(shape[0], device=device)
    spectrum = torch.einsum("ac,ahw,ad->cdhw", axes, power, axes)
    mean = model.mean.to(device).expand(shape)
    return Gaussian(mean, mean.new_zeros(1, mean.numel()), spectrum, axes.T)


def _frequencies(size: Iterable[int], device: torch.device) -> Tensor:
    """The length of each DCT frequency. The constant counts as the lowest, to keep it finite."""
    down, across = (torch.arange(side, device=device) / side for side in size)
    return down[:, None].hypot(across).clamp(min=1 / max(len(down), len(across)))


def _band(frequency: Tensor) -> Tensor:
    return (1 - 2 * frequency.log2()).clamp(min=0)
