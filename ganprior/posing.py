"""From a caller's input to a problem that a solver can trust."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from ganprior.errors import InputError, first_line
from ganprior.operators import Function, Operator
from ganprior.operators.adapting import as_operator
from ganprior.operators.probes import probe
from ganprior.priors import Prior, Product
from ganprior.problem import Problem
from ganprior.runtime.rows import as_tensor


def as_prior(prior: object) -> Prior:
    if isinstance(prior, tuple | list) and len(prior) == 2:
        return Product(*map(as_prior, prior))
    if not isinstance(prior, Prior):
        raise InputError(
            f"the prior must come from load_prior or Wrapped; it is a {type(prior).__name__}"
        )
    return prior


def pose(
    y: Tensor, operator: Callable[[Tensor], Tensor], prior: Prior, lam: float | Tensor, seed: int
) -> Problem:
    y = _as_tensor("y", y, prior.device)
    operator, example = _probed(as_operator(operator, prior.device), prior)
    y = _measurements(y, operator, example)
    return Problem(y, operator, prior, _lambdas(lam, y), seed)


@contextmanager
def search_mode(device: torch.device) -> Iterator[None]:
    """Whatever mode the caller is in, a search needs gradients, and a line search true float32."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    precision, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(device.type, enabled=False),
        ):
            yield
    finally:
        convolutions.fp32_precision = precision


def _probed(operator: Operator, prior: Prior) -> tuple[Operator, Tensor]:
    """The operator and a row of its output. A function over float64 arrays gets float64 images."""
    try:
        return operator, probe(operator, prior.image_shape, prior.device)
    except InputError as error:
        if not (isinstance(operator, Function) and "double" in str(error).lower()):
            raise
        function = operator.function
    precise = replace(operator, function=lambda x, *others: function(x.double(), *others))
    return precise, probe(precise, prior.image_shape, prior.device)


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


def _as_tensor(name: str, value: object, device: torch.device) -> Tensor:
    try:
        return as_tensor(value).to(device)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {first_line(error)}") from error


def _require_each_image(holds: Tensor, complaint: str) -> None:
    if not holds.all():
        raise InputError(f"image {int((~holds).nonzero()[0])} of y {complaint}")


def _lambdas(lam: float | Tensor, y: Tensor) -> Tensor:
    lambdas = _as_tensor("lam", lam, y.device).float()
    if lambdas.shape not in ((), (len(y),)):
        raise InputError(
            f"lam must be a number or have shape ({len(y)},), not {tuple(lambdas.shape)}"
        )
    if not (lambdas.isfinite() & (lambdas >= 0)).all():
        raise InputError("lam must be finite and not negative")
    return lambdas.expand(len(y)).clone()
