"""JJᵀ, in a basis of the measurements that makes it nearly diagonal.

That is the preconditioner for every linear step. Without it, a few steps of conjugate gradients
never reach what an ill-conditioned operator measures only faintly, though it may be far above the
noise.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool1d, interpolate

from ganprior.runtime.dct import dct, inverse_dct

# Against the largest gain. Below it, float32's rounding would pass for a measurement.
LOWEST_GAIN = 3e-7
# A spectrum is averaged down to this many bands along each axis of an image, or over this many
# neighbouring eigenvalues.
BANDS, NEIGHBOURS = 16, 9


@dataclass(frozen=True, eq=False)
class Gram:
    """JJᵀ ≈ U diag(gains) Uᵀ and JΣJᵀ ≈ U diag(powers) Uᵀ, where Σ is the images' covariance.

    Args:
        basis: U for each different operator, (operators, N, N). Or the shape of y, for its DCT.
        gains, powers: (R, N).
        helps: For each row, (R, 1), whether it is any better than no preconditioner.
        owners: For each row, (R,), the number of its U. Chains of one image share that.
    """

    basis: Tensor | torch.Size
    gains: Tensor
    powers: Tensor
    helps: Tensor
    owners: Tensor

    @classmethod
    def of_factors(
        cls, factors: Iterable[tuple[Tensor, Tensor]], owners: Tensor, images: Tensor, helps: Tensor
    ) -> Self:
        """Exact, from each JJᵀ's gains and U, and J times draws from N(0, Σ), (draws, R, N)."""
        gains, basis = map(torch.stack, zip(*factors, strict=True))
        gains = gains.relu()[owners]
        gram = cls(basis, gains, gains, helps, owners)
        powers = torch.stack([gram.rotated(each).square() for each in images]).mean(0)
        shares = powers / (gains + gram.floor)  # These vary slowly, though the gains may jump.
        shares = avg_pool1d(shares, NEIGHBOURS, 1, NEIGHBOURS // 2, count_include_pad=False)
        return replace(gram, powers=shares * gains)

    @classmethod
    def of_image(cls, shape: torch.Size, white: Tensor, images: Tensor, helps: Tensor) -> Self:
        """From J times white noise, and times draws from N(0, Σ), each (draws, R, N).

        The DCT suits a blur, a shrunk image and a sinogram alike.
        """

        def spectrum(measured: Tensor) -> Tensor:
            power = dct(measured.unflatten(2, shape)).square().mean((0, 2))[:, None]
            bands = adaptive_avg_pool2d(power, (min(BANDS, shape[1]), min(BANDS, shape[2])))
            smooth = interpolate((bands + 1e-30).log(), shape[1:], mode="bilinear").exp()
            return smooth.expand(-1, *shape).flatten(1)

        return cls(shape, spectrum(white), spectrum(images), helps, torch.zeros_like(helps[:, 0]))

    def take(self, rows: Tensor) -> Self:
        by_row = self.gains, self.powers, self.helps, self.owners
        return type(self)(self.basis, *(each[rows] for each in by_row))

    @property
    def is_spectrum(self) -> bool:
        return not isinstance(self.basis, Tensor)

    @property
    def floor(self) -> Tensor:
        return LOWEST_GAIN * self.gains.amax(1, keepdim=True)

    def rotated(self, u: Tensor) -> Tensor:
        """Uᵀu."""
        if isinstance(self.basis, Tensor):
            return _times(u, self.basis, self.owners)
        return dct(u.unflatten(1, self.basis)).flatten(1)

    def variances(self, sigma: Tensor | None) -> Tensor:
        """The diagonal for an image's error after denoising at σ, or else for white noise."""
        if sigma is None:
            return self.gains + self.floor
        white = sigma.square() * (self.gains + self.floor)
        return white * ((self.powers + 1e-3 * white) / (self.powers + white))

    def inverse(self, variances: Tensor) -> Callable[[Tensor], Tensor]:
        """u ↦ U diag(variances)⁻¹ Uᵀu."""

        def divide(u: Tensor) -> Tensor:
            scaled = self.rotated(u) / variances
            if isinstance(self.basis, Tensor):
                return _times(scaled, self.basis.mT, self.owners)
            return inverse_dct(scaled.unflatten(1, self.basis)).flatten(1)

        return divide

    def least_norm(self, u: Tensor) -> Tensor:
        """‖J⁺u‖, (R,): the length of the shortest v with Jv = u."""
        return (self.rotated(u) / self.variances(None).sqrt()).norm(dim=1)

    def likeliest_noise(self, residual: Tensor, error_variance: Tensor) -> Tensor:
        """The likeliest s², (R, 1), if r = Je + s·noise, for a white error e of this variance."""
        squares = self.rotated(residual).square()
        signal = error_variance * self.variances(None)
        noises = squares.mean(1, keepdim=True) * 2.0 ** -torch.arange(24, device=squares.device)
        totals = (signal + noise[:, None] for noise in noises.T)
        costs = torch.stack([(total.log() + squares / total).sum(1) for total in totals], 1)
        return noises.gather(1, costs.nan_to_num(math.inf).argmin(1, keepdim=True))


def _times(rows: Tensor, matrices: Tensor, owners: Tensor) -> Tensor:
    if len(matrices) == 1:
        return rows @ matrices[0]
    products = torch.empty_like(rows)
    for owner in owners.unique():
        products[owners == owner] = rows[owners == owner] @ matrices[owner]
    return products
