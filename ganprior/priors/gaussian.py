"""A Gaussian model of the training images, small enough to ship with a prior."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import torch
from torch import Tensor, nn

from ganprior.runtime.dct import dct, inverse_dct
from ganprior.runtime.kernels import AffineMap, has_bfloat16, rows_times, version_of
from ganprior.runtime.precision import true_float32
from ganprior.runtime.seeds import stream

# Components with more values than this are read from memory, not from the cache.
MANY_VALUES = 2**20


class Gaussian(nn.Module):
    """x ~ N(mean, FᵀF + S): principal components F, and S for all that they leave out.

    S is independent between DCT frequencies, with a colour covariance for each.

    Args:
        mean: (C, H, W).
        factors: F, (rank, C·H·W). Each row is a component times its deviation.
        spectrum: S, (C, C, H, W).
        axes: Its eigenvectors as columns, (C, C), if all frequencies share them.
    """

    TENSORS = "mean", "factors", "spectrum"

    mean: Tensor
    factors: Tensor
    spectrum: Tensor
    principal_variances: Tensor
    colour_variances: Tensor
    colours: Tensor

    def __init__(
        self, mean: Tensor, factors: Tensor, spectrum: Tensor, axes: Tensor | None = None
    ) -> None:
        super().__init__()
        self.image_shape = tuple(mean.shape)
        for name, tensor in zip(self.TENSORS, (mean, factors, spectrum), strict=True):
            self.register_buffer(name, tensor.float())
        if axes is None:
            variances, colours = torch.linalg.eigh(self.spectrum.permute(2, 3, 0, 1))
        else:
            variances = torch.einsum("ca,cdhw,da->hwa", axes, self.spectrum, axes)
            colours = axes[None, None]
        derived = {
            "principal_variances": self.factors.square().sum(1),
            "colour_variances": variances.permute(2, 0, 1).clamp(min=0),
            "colours": colours.permute(2, 3, 0, 1),
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor.contiguous(), persistent=False)

    def total_variance(self) -> Tensor:
        """The trace of Σ."""
        return self.principal_variances.sum() + self.spectrum.diagonal().sum()

    def truncated(self, rank: int) -> Gaussian:
        """With only the first components in F. S takes up the variance of the others."""
        return (
            self if len(self.factors) <= rank else _truncated(self, rank, version_of(self.factors))
        )

    @property
    def variances(self) -> Tensor:
        """Along each principal component, and each of S's eigenvectors. They sum to tr Σ."""
        return torch.cat([self.principal_variances, self.colour_variances.flatten()])

    def covariance_times(self, x: Tensor) -> Tensor:
        """Σx for each row of x, (B, C, H, W)."""
        factors = self.factors.to(x.dtype)
        principal = rows_times(rows_times(x.flatten(1), factors.T), factors).view_as(x)
        return principal + inverse_dct((self.spectrum * dct(x)[:, None]).sum(2))

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """Nearly E[x | x + σ·noise], for a σ in each row, (B,)."""
        return self.mean + self.wiener(noisy - self.mean, sigma)

    def wiener(self, x: Tensor, sigma: Tensor, low_precision: bool = False) -> Tensor:
        """Nearly Σ(Σ + σ²I)⁻¹x: the principal components are filtered, and then what they leave.

        Args:
            low_precision: Whether large components may be in bfloat16, to halve the memory read.
        """
        noise = sigma.square()[:, None]
        halved = (
            low_precision and self.factors.numel() > MANY_VALUES and has_bfloat16(x.device.type)
        )
        factors = _laid_out(self.factors, halved, version_of(self.factors))
        dtype = factors.weight.dtype
        weights = factors(x.flatten(1).to(dtype)) / (self.principal_variances + noise)
        principal = factors.transposed(weights.to(dtype)).to(x.dtype).view_as(x)
        kept = self.colour_variances / (self.colour_variances + noise[..., None, None])
        return principal + self.filtered(x - principal, kept)

    def filtered(self, x: Tensor, gains: Tensor) -> Tensor:
        """x, scaled along S's eigenvectors. `gains` is laid out as `colour_variances` is."""
        scaled = gains * (self.colours * dct(x)[:, :, None]).sum(1)
        return inverse_dct((self.colours * scaled[:, None]).sum(2))

    def denoising_error(self, sigma: Tensor) -> Tensor:
        """The root mean square error that `denoise` expects, (B, 1, 1, 1)."""
        variances, noise = self.variances, sigma.square()[:, None]
        error = (variances * noise / (variances + noise)).sum(1) / self.mean.numel()
        return (error + 1e-12).sqrt()[:, None, None, None]


@lru_cache(maxsize=4)
def _laid_out(factors: Tensor, halved: bool, version: tuple) -> AffineMap:
    return AffineMap(factors.bfloat16() if halved else factors)


@lru_cache(maxsize=2)
@torch.inference_mode(False)  # The result outlives its caller's modes.
@true_float32()
def _truncated(gaussian: Gaussian, rank: int, version: tuple) -> Gaussian:
    rest = gaussian.factors[rank:].unflatten(1, gaussian.image_shape)
    return Gaussian(gaussian.mean, gaussian.factors[:rank], gaussian.spectrum + _scatter(rest))


def _scatter(x: Tensor) -> Tensor:
    """The sum over images of each frequency's outer product of colours, (C, C, H, W)."""
    spectra = dct(x)
    return torch.stack([(spectra * channel).sum(0) for channel in spectra.split(1, dim=1)])


def fit_gaussian(batches: Callable[[], Iterable[Tensor]], rank: int) -> Gaussian:
    """Fit in four passes over `batches()`, each batch (B, C, H, W), holding one at a time."""
    count, total = 0, torch.zeros(())
    for x in batches():
        count, total = count + len(x), total + x.sum(0)
    mean = total / count
    # With a component for every image, nothing would be left from which to learn S.
    rank = max(1, min(rank, mean.numel(), count // 4))

    def centred() -> Iterable[Tensor]:
        return ((x - mean).flatten(1) for x in batches())

    factors, directions = _principal_components(centred, count, mean, rank)
    spectrum = mean.new_zeros(len(mean), *mean.shape)
    for x in centred():
        spectrum += _scatter((x - x @ directions.T @ directions).view(-1, *mean.shape))
    return Gaussian(mean, factors, spectrum / count)


def _principal_components(
    centred: Callable[[], Iterable[Tensor]], count: int, like: Tensor, rank: int
) -> tuple[Tensor, Tensor]:
    """Scaled and unit components, by one subspace iteration and a Nyström approximation.

    After Halko, Martinsson and Tropp 2011.
    """
    size = like.numel()
    sketch = torch.randn(size, min(size, rank + rank // 2), generator=stream("sketch")).to(like)
    for _ in range(2):
        basis = torch.linalg.qr(sketch).Q
        sketch = torch.zeros_like(basis)
        for x in centred():
            sketch.addmm_(x.T, x @ basis, alpha=1 / count)
    variances, rotation = torch.linalg.eigh(basis.T.double() @ sketch.double())
    whitened = sketch.double() @ (rotation * (variances.clamp(min=0) + 1e-6).rsqrt())
    directions, deviations, _ = torch.linalg.svd(whitened, full_matrices=False)
    directions = directions.T[:rank]
    return (deviations[:rank, None] * directions).float(), directions.float()
