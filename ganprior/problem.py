"""What a solver is given, and the checks that turn a caller's input into it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ganprior.errors import InputError, first_line, require_positive
from ganprior.operators import Operator, Parametric, Weighted
from ganprior.operators.physics import as_operator, joined
from ganprior.operators.probes import is_linear, probed
from ganprior.priors import Prior, Product
from ganprior.runtime.precision import require_supported
from ganprior.runtime.rows import (
    as_tensor,
    flat,
    mostly_equal,
    tensors_of,
    unflat,
    without_numpy_scalars,
)
from ganprior.runtime.seeds import stream

type Shape = tuple[int, ...]

# An image with more, and a width of 3 or 4, has its channels last by mistake.
MOST_CHANNELS = 16


@dataclass(frozen=True, eq=False)
class Problem:
    """Find x from y = T(x) + noise, for each row. Every tensor here has a row for each image.

    Args:
        y: (B, ...), zero where nothing was observed.
        operator: T.
        shape: Of one x: (C, H, W), or (2, C, H, W) for a mixture.
        lam: λ, (B,). It is for each row, so that a sweep is one batch.
        seed: Fixes the starting points.
        start: Latents to start from, (B, S, k), in place of the solver's own.
        weights: Of the squared residuals, (B, N), after `level_brightness` has rescaled them.
        noise_parameters: The noise model's, (B, p), while a search tries them.
    """

    y: Tensor
    operator: Operator
    shape: Shape
    lam: Tensor
    seed: int = 0
    start: Tensor | None = None
    weights: Tensor | float = 1.0
    noise_parameters: Tensor | None = None

    @classmethod
    def of(
        cls,
        y: Any,
        operator: Callable[[Tensor], Tensor],
        prior: Prior,
        shape: Sequence[int] | None = None,
        seed: int = 0,
    ) -> Self:
        """From the arguments of `solve`, checked once, and on the prior's device."""
        y = as_numbers("y", joined(y), prior.device)
        require_supported(y.device)
        operator = as_operator(operator, y.device)
        shape = _image_shape(y, operator, prior, shape)
        operator, example = probed(operator, shape, y.device)
        y = _measurements(y, operator, example)
        return cls(y, operator, shape, torch.zeros(len(y), device=y.device), seed)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def device(self) -> torch.device:
        return self.y.device

    @property
    def gives_images(self) -> bool:
        """Whether y is a real image, as a blurred photograph or a sinogram is."""
        return self.y.ndim == 4 and not self.y.is_complex()

    def take(self, rows: Tensor) -> Self:
        """The problem of the images numbered `rows`, which may repeat."""
        return replace(self, operator=self.operator.take(rows), **tensors_of(self, rows))

    def weighted(self, weights: Tensor) -> Self:
        """With each measurement scaled, or left out by a weight of 0."""
        return replace(self, y=weights * self.y, operator=Weighted(self.operator, weights))

    def unweighted(self) -> Self:
        """With any weights undone, unless one of them is 0."""
        if not (isinstance(operator := self.operator, Weighted) and operator.weights.all()):
            return self
        return replace(self, y=self.y / operator.weights, operator=operator.inner)

    def given(self, alpha: Tensor | None) -> Self:
        """With the operator's unknown parameters filled in, if it has any."""
        if isinstance(self.operator, Parametric) and alpha is not None:
            return replace(self, operator=self.operator.given(alpha))
        return self

    def calibrated(self) -> Self:
        return replace(self, operator=self.operator.calibrated(self.y, self.shape))

    def is_linear(self) -> bool:
        return is_linear(self.operator, self.shape, self.device)

    def residual(self, x: Tensor) -> Tensor:
        """r = y − T(x), flat and real, (B, N)."""
        return flat(self.operator.difference(self.y, self.operator.smooth(x)))

    def forward(self, x: Tensor) -> Tensor:
        """T(x), flat and real, (B, N)."""
        return flat(self.operator.smooth(x))

    def adjoint(self, r: Tensor) -> Tensor:
        """Tᵀr for a linear T, with r flat and real."""
        return self.operator.adjoint(unflat(r, self.y), self.shape)

    def gain_of_means(self) -> tuple[Tensor, Tensor]:
        """For each operator: T(1)'s usual value, and whether most equal it, as local means do."""
        return mostly_equal(self.forward(self.lam.new_ones(self.operator.images or 1, *self.shape)))

    def measurement_count(self) -> Tensor:
        """N for each row. A complex measurement counts twice."""
        observed = self.operator.observed(self.y).expand(self.y.shape)
        return (2 if self.y.is_complex() else 1) * observed.reshape(len(self), -1).sum(1)

    def relative_residual(self, x: Tensor) -> Tensor:
        """‖r‖, as a share of ‖y − T(0)‖, or of twice T's gain on white noise if that is less.

        The second counts where T is far more sensitive to brightness than to detail.
        """
        draws = torch.rand(x.shape[1:], generator=stream("shortfall")).to(x.device)
        step = 0.02  # Small, so that a nonlinear T is tried near x.
        ends = (self.forward(x.lerp(towards, step)) for towards in (draws, 1 - draws))
        gain = self.operator.difference(*ends).norm(dim=1) / (step * (2 * draws - 1).std())
        signal = flat(self.y) - self.forward(torch.zeros_like(x))
        return self.residual(x).norm(dim=1) / signal.norm(dim=1).fmin(2 * gain)


def as_numbers(name: str, value: object, device: torch.device | None) -> Tensor:
    try:
        return as_tensor(value).detach().to(device)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {first_line(error)}") from error


def _image_shape(y: Tensor, operator: Operator, prior: Prior, given: Any) -> Shape:
    """The caller's or the prior's, or else the only shape that the operator turns into y's."""
    pair = (2,) if isinstance(prior, Product) else ()
    if given is not None:
        if not isinstance(given, Sequence) or len(given) != 3:
            raise InputError(f"shape must be (channels, height, width), not {given!r}")
        sides = without_numpy_scalars(
            dict(zip(("channels", "height", "width"), given, strict=True))
        )
        require_positive(int, **sides)
        given = tuple(sides.values())
        if prior.image_shape not in (None, (*pair, *given)):
            raise InputError(f"the prior is for shape {prior.image_shape}, not {tuple(given)}")
        return *pair, *given
    if prior.image_shape:
        return prior.image_shape
    # Without a batch axis, only an image with a few channels first is beyond doubt.
    is_image = y.ndim == 4 or (y.ndim == 3 and len(y) <= 3)
    measured, fitting = tuple(y.shape[-3:]), set()
    for shape in set(operator.image_shapes(measured if is_image else ())):
        with suppress(InputError):
            example = probed(operator, (*pair, *shape), y.device)[1]
            if example.shape[1:] in (y.shape, y.shape[1:]):
                fitting.add(shape)
    if len(fitting) != 1:
        raise InputError(
            "neither the prior, the operator nor y settles the images' shape; "
            "give shape=(channels, height, width)"
        )
    shape = fitting.pop()
    if shape[0] > MOST_CHANNELS and y.shape[-1] in (3, 4):
        raise InputError(
            f"y has shape {tuple(y.shape)}, but channels go first, as from y.permute(0, 3, 1, 2); "
            "if they do, give shape=(channels, height, width)"
        )
    return *pair, *shape


def _measurements(y: Tensor, operator: Operator, example: Tensor) -> Tensor:
    if y.shape in (example.shape[1:], example[0].squeeze(0).shape):  # One image's, unbatched.
        y = y.reshape(example.shape) if y.ndim < example.ndim else y
    if y.ndim != example.ndim or y.shape[1:] != example.shape[1:]:
        expected = ", ".join(["B", *map(str, example.shape[1:])])
        raise InputError(f"y has shape {tuple(y.shape)}, but the operator gives ({expected})")
    if len(y) == 0:
        raise InputError("y holds no images")
    if operator.images not in (None, len(y)):
        raise InputError(f"y holds {len(y)} images, but the operator is for {operator.images}")
    if not (y.is_floating_point() or y.is_complex()):
        raise InputError(f"y must be floating point, from images on [0, 1], not {y.dtype}")
    if y.is_complex() and not example.is_complex():
        raise InputError("y is complex, but the operator gives real measurements")

    observed = operator.observed(y).expand(y.shape)
    y = torch.where(observed, y, 0).to(torch.complex64 if example.is_complex() else torch.float32)
    _require_each_image(y.isfinite().reshape(len(y), -1).all(1), "has NaN or infinite measurements")
    _require_each_image(observed.reshape(len(y), -1).any(1), "has no observed measurement")
    return y


def _require_each_image(holds: Tensor, complaint: str) -> None:
    if not holds.all():
        raise InputError(f"image {int((~holds).nonzero()[0])} of y {complaint}")
