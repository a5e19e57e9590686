"""Finding out how an operator behaves, by trying it on random images."""

import torch
from torch import Tensor

from ganprior.errors import InputError, first_line
from ganprior.operators.operator import Operator
from ganprior.operators.parametric import LinearParametric
from ganprior.runtime.rows import flat
from ganprior.runtime.seeds import stream

# Loose enough for a caller who has allowed TF32 matrix products.
TOLERANCE = 5e-3
PER_IMAGE_HINT = "pass what differs between images as operators.Function(function, per_image)"


def probe(operator: Operator, image_shape: tuple[int, ...], device: torch.device) -> Tensor:
    """One row of measurements, after checking that a solver can work with the operator."""
    x = torch.rand(3, *image_shape, generator=stream("probe")).to(device).requires_grad_()
    if isinstance(operator, LinearParametric):
        operator = _require_linear_in_alpha(operator, x.detach())
    with torch.enable_grad():
        alone, together = _measure(operator, x[:1]), _measure(operator, x)
        if _differ(together[:1], alone):
            raise InputError("the operator must treat each image alone, and add no random noise")
        energy = (together + 1).abs().square().sum()
        gradient = torch.autograd.grad(energy, x, allow_unused=True)[0] if energy.grad_fn else None
    if gradient is None or not gradient.any():
        raise InputError("the operator has no gradient; write it with differentiable torch calls")
    if together.isfinite().all() and gradient.isnan().any():
        raise InputError("the operator's gradient is NaN, as that of a root or a power is at 0")
    return alone.detach()


def is_linear(operator: Operator, image_shape: tuple[int, ...], device: torch.device) -> bool:
    """Whether T(2a − 3b) = 2T(a) − 3T(b)."""
    draws = torch.randn(2, 1, *image_shape, generator=stream("probe")).to(device)
    a, b = draws.expand(2, operator.images or 1, *image_shape)
    expected = 2 * operator.smooth(a) - 3 * operator.smooth(b)
    found = operator.smooth(2 * a - 3 * b)
    rows = zip(found, expected, strict=True)
    return bool(expected.isfinite().all()) and not any(_differ(*row) for row in rows)


def _require_linear_in_alpha(operator: LinearParametric, x: Tensor) -> Operator:
    """The operator at a random α, since the guess may be 0."""
    alpha = torch.rand(1, *operator.guess.shape, generator=stream("probe")).to(x.device) + 0.5
    known = operator.given(alpha)
    if _differ(flat(_measure(known, x)), alpha.flatten() @ operator.columns(x).float()):
        raise InputError("the operator is not linear in α; use operators.Parametric")
    return known


def _measure(operator: Operator, x: Tensor) -> Tensor:
    """Every row of x through the first image's operator."""
    try:
        y = operator.take(torch.zeros(len(x), dtype=torch.long, device=x.device)).smooth(x)
    except InputError:
        raise
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"the operator fails on images of shape {tuple(x.shape)}: {first_line(error)}"
        ) from error
    if not torch.is_tensor(y):
        raise InputError(f"the operator must return a tensor, not {type(y).__name__}")
    if y.shape[:1] != x.shape[:1]:
        raise InputError(
            f"the operator must give one row for each image, but it turns {tuple(x.shape)} "
            f"into {tuple(y.shape)}; {PER_IMAGE_HINT}"
        )
    return y


def _differ(a: Tensor, b: Tensor) -> bool:
    return a.shape != b.shape or bool((a - b).norm() > TOLERANCE * b.norm())
