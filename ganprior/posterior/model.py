"""What is known of clean images, and the operator near one of them.

Everything here is on flat rows, (R, n), so that one image and a pair of images are handled alike.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ganprior.operators import Quantiser
from ganprior.optim.conjugate_gradient import LinearMap, roughly_solve
from ganprior.posterior.gram import Gram
from ganprior.priors import Denoiser, Gaussian, LocalDenoiser, Prior, Product, Sharpener
from ganprior.priors.prior import pair
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.runtime.dct import dct, inverse_dct
from ganprior.runtime.kernels import has_bfloat16
from ganprior.runtime.rows import (
    TINY,
    by_row,
    checked_images,
    flat,
    pull_back,
    tensors_of,
)
from ganprior.runtime.seeds import stream

# The variance of what the generator misses, at a grey pixel.
DETAIL_VARIANCE = 0.02
# The variance that is left to a black or a white pixel, as a share of a grey one's. It earns 4 dB
# on digits under `mri`.
SATURATED_VARIANCE = 0.02
# Even where no training image ever varied, this share of σ² is unknown.
WHITE_SHARE = 0.01
# A nonlinear T is tried only this far inside [0, 1], where roots and logarithms are safe. A finite
# difference is a little shorter, so it stays inside too.
MARGIN, DIFFERENCE = 4e-3, 3e-3
# Of conjugate gradients in each linear step. The next step mends what they leave.
SOLVE_STEPS = 4
# As a σ, it stands for the whole of Σ. It bounds the condition number, so that few steps will do.
BROADEST = 0.5
# Reading principal components is most of a linear step, so an easy problem uses only this many.
# That saves a sixth of the time, and costs validation faces 0.15 dB under `inpaint` and `mri`.
EASY_RANK = 128
# Photographs pass that below this share of the highest frequency. Each of those coefficients that
# is fitted on its own has at least so many measurements.
SMOOTH_BAND, SMOOTH_OVERSAMPLING = 1 / 8, 8
# Above the first σ, a local denoiser sees too few pixels, and by the second the Wiener filter has
# taken its place. On validation photographs, they are equally good halfway.
LOCAL_SIGMA, WIENER_SIGMA = 0.5, 2.5
# Of a ridge, what a preconditioned step still needs against float32's rounding.
PRECONDITIONED_SHARE = 0.01
# They give the gain of each measurement within a factor of about two.
GAIN_PROBES = 4


class Covariance(NamedTuple):
    """v ↦ Cv, for the error of an image that was denoised at σ. By default, C = I."""

    times: LinearMap = lambda v: v
    sigma: Tensor | None = None


class Source(NamedTuple):
    """One of the images in a row: its prior, and the Gaussian model that stands in for the rest."""

    prior: Prior
    gaussian: Gaussian

    @classmethod
    def of(cls, prior: Prior, problem: Problem) -> Self:
        shape = prior.image_shape or problem.shape[-3:]
        return cls(prior, prior.gaussian_for(shape, problem.device))

    @property
    def is_mostly_blank(self) -> bool:
        """Whether most pixels are black, or white, in every image, as they are around a digit."""
        return bool(self.gaussian.mean.minimum(1 - self.gaussian.mean).median() < 0.1)


@dataclass(frozen=True, eq=False)
class Posterior:
    """A problem whose operator has no unknowns, together with its model of images.

    Args:
        sources: One, or two for a mixture. A row holds their images end to end.
        start: Where each row starts, (R, n): G(z), or else the mean image.
        linear: Whether the operator is linear.
        gram: Its preconditioner, from `conditioned`.
        noise_limits: The least and the most that the noise's deviation can be, (R, 2).
    """

    problem: Problem
    sources: Sequence[Source]
    start: Tensor
    linear: bool
    gram: Gram | None = None
    noise_limits: Tensor | None = None

    @classmethod
    def of(cls, problem: Problem, prior: Prior, z: Tensor | None) -> Self:
        priors = [prior.first, prior.second] if isinstance(prior, Product) else [prior]
        sources = [Source.of(each, problem) for each in priors]
        starts = [source.gaussian.mean.expand(len(problem), -1, -1, -1) for source in sources]
        if z is not None:
            latents = z.split([each.latent_dim for each in priors], 1)
            starts = [each.generate(own) for each, own in zip(priors, latents, strict=True)]
        return cls(
            problem, sources, torch.cat([x.flatten(1) for x in starts], 1), problem.is_linear()
        )

    def take(self, rows: Tensor) -> Self:
        gram = self.gram and self.gram.take(rows)
        return replace(self, problem=self.problem.take(rows), gram=gram, **tensors_of(self, rows))

    @property
    def is_local(self) -> bool:
        """Whether the prior is for any size, and so knows patches but no whole image."""
        return self.sources[0].prior.image_shape is None

    @property
    def is_plain(self) -> bool:
        """Whether T is linear, with no rounding after it."""
        return self.linear and not isinstance(self.problem.operator, Quantiser)

    @property
    def is_easy(self) -> bool:
        """Whether T is linear and one denoiser knows the whole image, so that few steps will do."""
        (prior, _), *others = self.sources
        return self.is_plain and prior.denoiser is not None and not (others or self.is_local)

    def within_limits(self, noise: Tensor) -> Tensor:
        """An estimate of the noise, (R, 1), held to what is known of it."""
        return noise if self.noise_limits is None else noise.clamp(*self.noise_limits.chunk(2, 1))

    def with_noise_between(self, least: Tensor, most: Tensor) -> Self:
        """With these limits, (R, 1), as far as its own allow."""
        limits = torch.cat([self.within_limits(least), self.within_limits(most)], 1)
        return replace(self, noise_limits=limits)

    def images(self, rows: Tensor) -> Tensor:
        """As the operator takes them."""
        parts = self._parts(rows)
        return parts[0] if len(parts) == 1 else pair(*parts)

    def measure(self, rows: Tensor) -> Tensor:
        return self.problem.forward(self.images(rows))

    def noise(self, like: Tensor, *key: object, count: int = 1, opposed: bool = False) -> Tensor:
        """White noise, the same for every image, so that none depends on its place in the batch.

        Args:
            count: Rows for each image.
            opposed: Whether those come in opposite pairs, which earn a mean 0.2 to 0.4 dB.
        """
        size = (count + 1) // 2 if opposed else count
        draws = stream("noise", self.problem.seed, *key)
        own = torch.randn(size, like.shape[1], generator=draws).to(like.device, non_blocking=True)
        return (torch.cat([own, -own])[:count] if opposed else own).repeat(len(like) // count, 1)

    def denoise(self, rows: Tensor, sigma: Tensor, turn: int = 0) -> Tensor:
        """D(rows, σ) ≈ E[x | x + σ·noise], with σ of shape (R, 1).

        Args:
            turn: Counts through the mirror images that the denoiser knows. Its errors differ in
                each, so they partly cancel in a mean, which earns 0.1 dB on faces.
        """
        return self._each(partial(_denoise, turn=turn), sigma, rows, self.start).clamp(0, 1)

    def draw(self, sigma: Tensor, *key: object) -> Tensor:
        """Noise with nearly the covariance of `covariance_times`."""
        white = (self.noise(self.start, *key, part) for part in ("spectrum", "principal"))
        return self._each(_coloured, sigma, *white)

    def covariance(self, sigma: Tensor, x: Tensor | None = None) -> Covariance:
        """Of the error of an image that was denoised at σ: of any, or of x."""
        if x is None:
            return Covariance(lambda v: self.covariance_times(v, sigma), sigma)
        share, white = _deviation_share(x), WHITE_SHARE * sigma.square()
        return Covariance(
            lambda v: (white * v).addcmul_(share, self.covariance_times(share * v, sigma)), sigma
        )

    def covariance_times(self, rows: Tensor, sigma: Tensor) -> Tensor:
        """By σ²Σ(Σ + σ²I)⁻¹: what denoising at σ leaves unknown, under the Gaussian model.

        Σ is truncated if the problem is easy.
        """
        rank = EASY_RANK if self.is_easy else None
        return self._each(partial(_covariance_times, rank=rank), sigma, rows)

    def _each(self, compute: Callable[..., Tensor], sigma: Tensor, *rows: Tensor) -> Tensor:
        first, *others = self.sources
        if others == [first]:  # One pass serves both.
            images = (each.reshape(-1, *first.gaussian.image_shape) for each in rows)
            return compute(first, *images, sigma[:, 0].repeat_interleave(2)).reshape(len(sigma), -1)
        arguments = zip(self.sources, *map(self._parts, rows), strict=True)
        results = [compute(*each, sigma[:, 0]).flatten(1) for each in arguments]
        return torch.cat(results, 1) if others else results[0]

    def _parts(self, rows: Tensor) -> list[Tensor]:
        shapes = [source.gaussian.image_shape for source in self.sources]
        parts = rows.split([math.prod(shape) for shape in shapes], 1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]


def _denoise(source: Source, x: Tensor, start: Tensor, sigma: Tensor, turn: int) -> Tensor:
    denoiser = source.prior.denoiser
    if denoiser is None:
        # The Wiener filter about the start. Less of it is believed where the start is saturated,
        # which earns 2 dB on digits.
        noise, share = by_row(sigma, x) ** 2, _deviation_share(start) ** 2
        belief = share * (DETAIL_VARIANCE + noise) / (share * DETAIL_VARIANCE + noise)
        return start + belief * source.gaussian.wiener(x - start, sigma, low_precision=True)
    if axes := _mirrored_axes(source.prior, turn):
        return _denoise(source, x.flip(axes), start, sigma, 0).flip(axes)
    denoised = images_from("the denoiser", denoiser, x, sigma, like=x)
    if source.prior.image_shape or sigma.max() <= LOCAL_SIGMA:
        return denoised
    share = ((sigma - LOCAL_SIGMA) / (WIENER_SIGMA - LOCAL_SIGMA)).clamp(0, 1)
    return denoised.lerp(source.gaussian.denoise(x, sigma), by_row(share, x))


def images_from(name: str, network: Callable[..., Tensor], *inputs: Tensor, like: Tensor) -> Tensor:
    """`network(*inputs)`, in passes and in its precision. Its images must be `like` these."""

    def one_pass(rows: Tensor) -> tuple[Tensor]:
        with precision_of(network, like.device.type):
            return (checked_images(name, network(*(each[rows] for each in inputs)), like[rows]),)

    return in_passes(one_pass, like, like.shape[1:], pad=False)[0]


def precision_of(network: object, device: str) -> torch.autocast:
    """Ours were trained in bfloat16, and compute only their small correction in that."""
    low = isinstance(network, Denoiser | LocalDenoiser | Sharpener) and has_bfloat16(device)
    return torch.autocast(device, torch.bfloat16, low)


def _mirrored_axes(prior: Prior, turn: int) -> list[int]:
    """Patches may lie any way up, and faces may face either way."""
    known = (3, 2) if prior.image_shape is None else (3,) * bool(prior.info.get("denoiser_mirror"))
    return [axis for bit, axis in enumerate(known) if turn >> bit & 1]


def _coloured(source: Source, white: Tensor, more_white: Tensor, sigma: Tensor) -> Tensor:
    gaussian, noise = source.gaussian, by_row(sigma, white) ** 2
    deviations = (noise * gaussian.colour_variances / (gaussian.colour_variances + noise)).sqrt()
    spectral = inverse_dct((gaussian.colours * (deviations * white)[:, None]).sum(2))
    shares = (noise.flatten(1) / (gaussian.principal_variances + noise.flatten(1))).sqrt()
    weights = shares * more_white.flatten(1)[:, : len(gaussian.factors)]
    return spectral + (weights @ gaussian.factors).view_as(white)


def _covariance_times(source: Source, x: Tensor, sigma: Tensor, rank: int | None) -> Tensor:
    gaussian = source.gaussian.truncated(rank) if rank else source.gaussian
    return by_row(sigma, x) ** 2 * gaussian.wiener(x, sigma, low_precision=True)


def _deviation_share(x: Tensor) -> Tensor:
    """Pixels at black or white hardly move."""
    return (12 * x * (1 - x) + SATURATED_VARIANCE).clamp(SATURATED_VARIANCE, 1).sqrt()


class Linearisation:
    """T(x + v) ≈ T(x) + Jv, and the linear algebra that every method does with J."""

    def __init__(self, posterior: Posterior, x: Tensor) -> None:
        self.posterior = posterior
        inside = x if posterior.linear else x.clamp(MARGIN, 1 - MARGIN)
        with torch.enable_grad():
            self.point = inside.detach().requires_grad_()
            self.measured = posterior.measure(self.point)

    def times(self, v: Tensor) -> Tensor:
        """Jv."""
        if self.posterior.linear:
            return self.posterior.measure(v)
        if self._pullback is not None:
            return pull_back(*self._pullback, v)
        length = DIFFERENCE / (v.abs().amax(1, keepdim=True) + 1e-20)
        return (self.posterior.measure(self.point + length * v) - self.measured) / length

    def transposed(self, u: Tensor) -> Tensor:
        """Jᵀu."""
        return pull_back(self.measured, self.point, u)

    def residual(self, x: Tensor | None = None) -> Tensor:
        """y − T(x), for an x near the point, or at it."""
        problem = self.posterior.problem
        residual = problem.operator.difference(flat(problem.y), self.measured)
        return residual if x is None else residual - self.times(x - self.point)

    def solve(
        self, covariance: Covariance, variance: Tensor, b: Tensor, steps: int = SOLVE_STEPS
    ) -> Tensor:
        """(JCJᵀ + diag(variance))⁻¹b."""
        scale, (times, precondition) = variance.rsqrt(), self._scaled_system(covariance, variance)
        return scale * roughly_solve(times, scale * b, steps, precondition)

    def solve_alike(
        self, covariance: Covariance, variance: Tensor, targets: Sequence[Tensor], steps: int
    ) -> Sequence[Tensor]:
        """`solve` for several b, by one and the same linear filter. It is fitted to the largest."""

        def for_each(function: LinearMap) -> LinearMap:
            return lambda u: torch.cat([function(part) for part in u.chunk(len(targets), 1)], 1)

        scale = variance.rsqrt()
        times, precondition = map(for_each, self._scaled_system(covariance, variance))
        found = roughly_solve(times, scale * torch.cat([*targets], 1), steps, precondition)
        return (scale * found).chunk(len(targets), 1)

    def _scaled_system(self, covariance: Covariance, variance: Tensor) -> tuple[LinearMap, ...]:
        """u ↦ Ku and its preconditioner, for K = JCJᵀ + diag(variance) in units of the latter."""
        scale, gram = variance.rsqrt(), self.posterior.gram

        def times(u: Tensor) -> Tensor:
            return u.addcmul(scale, self.times(covariance.times(self.transposed(scale * u))))

        if gram is None or not gram.helps.any():
            # Only here, since TTᵀ itself would round away what an ill-conditioned T shows faintly.
            operator = self.posterior.problem.operator
            if covariance == Covariance() and (at_once := operator.times_own_adjoint):
                return lambda u: u.addcmul(scale, at_once(scale * u)), lambda u: u
            return times, lambda u: u
        inverse = gram.inverse(1 + gram.variances(covariance.sigma) / variance)
        return times, lambda u: (inverse(u) * self.observed).where(gram.helps, u)

    def explain(
        self, covariance: Covariance, variance: Tensor, residual: Tensor, steps: int = SOLVE_STEPS
    ) -> Tensor:
        """CJᵀ(JCJᵀ + diag(variance))⁻¹r: the likeliest change of x, under a Gaussian model."""
        given, is_tall = (covariance, variance, residual, steps), self.is_tall
        if is_tall.all():
            return self._explain_by_pixels(*given)
        change = covariance.times(self.transposed(self.solve(*given)))
        return self._explain_by_pixels(*given).where(is_tall, change) if is_tall.any() else change

    @property
    def is_tall(self) -> Tensor:
        """For each row, whether it has more measurements than pixels, and no `Gram` helps."""
        is_tall = self.observed.sum(1, keepdim=True) > self.point.shape[1]
        return is_tall & ~gram.helps if (gram := self.posterior.gram) else is_tall

    def _explain_by_pixels(
        self, covariance: Covariance, variance: Tensor, residual: Tensor, steps: int
    ) -> Tensor:
        """The same as (JᵀD⁻¹J + C⁻¹)⁻¹JᵀD⁻¹r. For a tall J, JCJᵀ is singular, and this is not.

        C is the preconditioner, so each row can carry v and C⁻¹v side by side.
        """

        def beside_zeros(v: Tensor) -> Tensor:
            return torch.cat([v, torch.zeros_like(v)], 1)

        def times(both: Tensor) -> Tensor:
            v, pull = both.chunk(2, 1)
            return beside_zeros(self.transposed(self.times(v) / variance) + pull)

        def precondition(both: Tensor) -> Tensor:
            pull = both.chunk(2, 1)[0]
            return torch.cat([covariance.times(pull), pull], 1)

        target = beside_zeros(self.transposed(residual / variance))
        return roughly_solve(times, target, steps, precondition).chunk(2, 1)[0]

    def explain_smoothly(self, residual: Tensor, ridge: Tensor) -> Tensor:
        """The least-squares change of x within the lowest frequencies, which few data settle.

        An image's variance there is far beyond `BROADEST`, so `explain` would leave most of it.
        """
        like, count = self.posterior.images(self.point), self.observed.sum(1)
        down, across = (torch.arange(side, device=like.device) / side for side in like.shape[-2:])
        band = (count / self.point.shape[1] / SMOOTH_OVERSAMPLING).sqrt().clamp(max=SMOOTH_BAND)
        kept = down[:, None].maximum(across) <= by_row(band, like)

        def low_pass(v: Tensor) -> Tensor:
            return inverse_dct(kept * dct(v.view_as(like))).flatten(1)

        def times(v: Tensor) -> Tensor:
            return ridge * v + low_pass(self.transposed(self.times(v)))

        return roughly_solve(times, low_pass(self.transposed(residual)), 2 * SOLVE_STEPS)

    def unless_preconditioned(self, ridge: Tensor) -> Tensor:
        """A ridge that is there to spare steps, or a far smaller one where they need no sparing."""
        gram = self.posterior.gram
        return ridge if gram is None else (PRECONDITIONED_SHARE * ridge).where(gram.helps, ridge)

    def mean(self, values: Tensor) -> Tensor:
        """Over the entries that are measurements, (R, 1)."""
        return values.sum(1, keepdim=True) / self.observed.sum(1, keepdim=True).clamp(min=1)

    def probe(self, *key: object) -> Tensor:
        """Random signs p, for which pᵀKp estimates the trace of K (Hutchinson 1990)."""
        return self.posterior.noise(self.measured, "probe", *key).sign() * self.observed

    @cached_property
    def observed(self) -> Tensor:
        """Which entries of y are measurements. A mask, or a user's own, leaves others at zero."""
        return self.is_responsive | (self.residual() != 0)

    @property
    def is_responsive(self) -> Tensor:
        """Which rows of J are not zero."""
        return self._response != 0

    @property
    def is_whole(self) -> Tensor:
        """For each row, whether every entry of y is a measurement."""
        return self.observed.all(1)

    @cached_property
    def gain(self) -> Tensor:
        """The variance of a measurement, for a unit variance of each pixel, (R, 1)."""
        return self.mean(self._response.square()) + TINY**0.5

    @cached_property
    def gains(self) -> Tensor:
        """`gain`, but under a nonlinear T each steep measurement has its own, (R, N)."""
        if self.posterior.linear:
            return self.gain
        probes = (self.posterior.noise(self.point, "gains", n).sign() for n in range(GAIN_PROBES))
        gains = torch.stack([self.times(probe).square() for probe in probes]).mean(0)
        usual = gains.where(gains > 0, torch.nan).nanmedian(1, keepdim=True).values
        return gains.fmax(usual) + TINY**0.5

    @cached_property
    def _response(self) -> Tensor:
        return self.times(self.posterior.noise(self.point, "response"))

    @cached_property
    def _pullback(self) -> tuple[Tensor, Tensor] | None:
        """Jᵀu and u. Its derivative in u is J, exactly, unless a user's function has none."""
        with torch.enable_grad(), suppress(RuntimeError):
            u = torch.zeros_like(self.measured, requires_grad=True)
            pulled = pull_back(self.measured, self.point, u, create_graph=True)
            pull_back(pulled, u, pulled.detach())
            return pulled, u
        return None
