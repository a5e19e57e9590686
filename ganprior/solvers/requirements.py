"""What solvers need of a problem. Each check raises `NotApplicable` with its reason."""

from collections.abc import Callable

from ganprior.errors import InputError
from ganprior.operators import Fourier, Magnitude, Mask, Parametric
from ganprior.priors import Product
from ganprior.problem import Problem

Requirement = Callable[[Problem], None]


class NotApplicable(InputError):
    """The solver cannot serve this problem. The message says why."""


def _needs(what: str, holds: Callable[[Problem], bool]) -> Requirement:
    def check(problem: Problem) -> None:
        if not holds(problem):
            raise NotApplicable(f"this solver needs {what}")

    return check


known = _needs("an operator with no unknowns", lambda p: not isinstance(p.operator, Parametric))
single = _needs("one image, not a mixture", lambda p: not isinstance(p.prior, Product))
linear = _needs("a linear operator", Problem.is_linear)
mask = _needs("a mask", lambda p: isinstance(p.operator, Mask))
fourier = _needs("Fourier measurements", lambda p: isinstance(p.operator, Fourier))
magnitudes = _needs("magnitude measurements", lambda p: isinstance(p.operator, Magnitude))
phases = _needs("phases; phase-pgd does not", lambda p: not isinstance(p.operator, Magnitude))
encoder = _needs("a prior with an encoder", lambda p: p.prior.encoder is not None)
discriminator = _needs("a discriminator", lambda p: p.prior.discriminator is not None)
square = _needs("square images", lambda p: len(set(p.prior.image_shape[-2:])) == 1)
fully_connected = _needs(
    "a fully connected generator", lambda p: getattr(p.prior.architecture, "kind", None) == "fc"
)
