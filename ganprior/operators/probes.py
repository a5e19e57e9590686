"""Finding out how an operator behaves, by trying it on random images."""

import torch
from torch import Tensor

from ganprior.errors import InputError, first_line
from ganprior.operators.blurring import BlindBlur
from ganprior.operators.implicit import Linear
from ganprior.operators.matrix import Matrix
from ganprior.operators.operator import Operator
from ganprior.operators.parametric import LinearParametric
from ganprior.runtime.rows import energy, flat
from ganprior.runtime.seeds import stream

# Loose enough for a caller who has allowed TF32 matrix products.
TOLERANCE = 5e-3
# Projectors for tomography often pair two interpolations, which agree about this well.
ADJOINT_TOLERANCE = 0.1
# Of brightness, at which an operator must be flat to be refused.
LEVELS = 64
PER_IMAGE_HINT = "pass what differs between images as operators.Function(function, per_image)"


def probed(
    operator: Operator, image_shape: tuple[int, ...], device: torch.device
) -> tuple[Operator, Tensor]:
    """The first form of the operator that passes `probe`, and its row of measurements."""
    errors = []
    for form in operator, *operator.other_forms():
        try:
            return form, probe(form, image_shape, device)
        except InputError as error:
            errors.append(error)
    # A form that ran and broke a rule says more than one that did not run.
    raise min(errors, key=lambda error: error.__cause__ is not None)


def probe(operator: Operator, image_shape: tuple[int, ...], device: torch.device) -> Tensor:
    """One row of measurements, after checking that a solver can work with the operator."""
    x = torch.rand(3, *image_shape, generator=stream("probe")).to(device).requires_grad_()
    # A blur is linear in its kernel, and a large one's columns would take gigabytes.
    if isinstance(operator, LinearParametric) and not isinstance(operator, BlindBlur):
        operator = _require_linear_in_alpha(operator, x.detach())
    with torch.enable_grad():
        alone, together = _measure(operator, x[:1]), _measure(operator, x)
        if _differ(together[:1], alone):
            raise InputError("the operator must treat each image alone, and add no random noise")
        if _has_own_adjoint(operator):
            _require_adjoint(operator, x.detach() - 0.5)
        gradient = _gradient(together, x)
        if gradient is not None and not gradient.any():  # A sensor may saturate on such images.
            x = (x[0] * torch.linspace(0, 2, LEVELS).to(x).view(-1, *[1] * x[0].ndim)).clamp(max=1)
            gradient = _gradient(_measure(operator, x), x)
    if gradient is None or not gradient.any():
        raise InputError("the operator has no gradient; write it with differentiable torch calls")
    if together.isfinite().all() and gradient.isnan().any():
        raise InputError("the operator's gradient is NaN, as that of a root or a power is at 0")
    return alone.detach()


def _gradient(y: Tensor, x: Tensor) -> Tensor | None:
    total = (y + 1).abs().square().sum()
    return torch.autograd.grad(total, x, allow_unused=True)[0] if total.grad_fn else None


def is_linear(operator: Operator, image_shape: tuple[int, ...], device: torch.device) -> bool:
    """Whether T(2a − 3b) = 2T(a) − 3T(b)."""
    draws = torch.randn(2, 1, *image_shape, generator=stream("probe")).to(device)
    a, b = draws.expand(2, operator.images or 1, *image_shape)
    expected = 2 * operator.smooth(a) - 3 * operator.smooth(b)
    found = operator.smooth(2 * a - 3 * b)
    rows = zip(found, expected, strict=True)
    return bool(expected.isfinite().all()) and not any(_differ(*row) for row in rows)


def _has_own_adjoint(operator: Operator) -> bool:
    is_implicit = isinstance(operator, Matrix) and not torch.is_tensor(operator.matrix)
    return is_implicit or isinstance(operator, Linear)


def _require_adjoint(operator: Operator, x: Tensor) -> None:
    """‖Tx‖² = ⟨x, TᵀTx⟩, on white noise and on a ramp, since either can hide an error."""
    x = torch.stack([x[0], torch.linspace(0, 1, x[0].numel()).to(x).view_as(x[0])])
    y = operator(x)
    try:
        found = (x * operator.adjoint(y, x.shape[1:])).flatten(1).sum(1)
    except (IndexError, NotImplementedError, TypeError, ValueError) as error:
        raise InputError(f"the operator's adjoint fails: {first_line(error)}") from error
    expected = energy(flat(y))
    if not (found - expected).abs().le(ADJOINT_TOLERANCE * expected + 1e-6 * expected.max()).all():
        ratios = " and ".join(f"{ratio:.3g}" for ratio in (found / expected).tolist())
        raise InputError(
            f"the second function is not the adjoint of the first: ⟨x, AᵀAx⟩ / ‖Ax‖² is {ratios} "
            "on two test images, and must be 1"
        )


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
