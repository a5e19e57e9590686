"""Measuring known images, for experiments: by a named problem, or by a user's own operator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from inspect import isclass
from typing import Any, ClassVar, get_origin

import torch
from torch import Tensor

from ganprior.errors import InputError, first_line, look_up
from ganprior.importing import imported, is_import_path
from ganprior.operators import Operator, Quantiser
from ganprior.operators.physics import as_operator
from ganprior.operators.probes import probed
from ganprior.runtime.rows import as_tensor
from ganprior.runtime.seeds import seeded_weights, stream
from ganprior.simulation.table import PROBLEMS, load_class


@dataclass(frozen=True)
class Simulation(ABC):
    """y = T(x) + σε, with ε ~ N(0, I). A subclass gives T, and its fields are the options.

    Its methods take the true images x, (B, C, H, W) on [0, 1], an id for each, and a seed. An id
    and the seed fix whatever is drawn for that image, so y does not depend on the batch.

    Attributes:
        noise: σ. If T ends by rounding, the noise is added before that.
        blind_operator: In a blind problem, what the solver gets in place of T: the same model,
            with unknown parameters.
        is_mixture: Whether x holds pairs of images, (B, 2, C, H, W).
        is_folded: Whether T folds different values onto one, as |·| and mod do.
    """

    noise: float = 0.01
    blind_operator: ClassVar[Operator | None] = None
    is_mixture: ClassVar[bool] = False
    is_folded: ClassVar[bool] = False

    @abstractmethod
    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        """T, with its true parameters."""

    def crop(self, x: Tensor) -> Tensor:
        """The largest part of each image that T can measure."""
        return x

    def deviation(self) -> float:
        """σ, for a subclass whose default depends on its other options."""
        return self.noise

    def describe(self, chosen: Sequence[str]) -> dict[str, Any]:
        """The options that name a task: the first (or else the noise), and the `chosen` ones."""
        first, *others = [*(f.name for f in fields(self) if f.name != "noise"), "noise"]
        return {name: getattr(self, name) for name in (first, *others) if name in (first, *chosen)}

    def measure(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        """y, (B, ...), and the true operator."""
        operator = self.operator(x, ids, seed).to(x.device)
        clean = operator.smooth(x)
        kind = torch.complex64 if clean.is_complex() else torch.float32
        noise = each_image(
            "noise", ids, seed, lambda g: torch.randn(clean.shape[1:], generator=g, dtype=kind)
        )
        y = clean + self.deviation() * noise.to(x.device) * operator.observed(clean)
        return operator.level_of(y) if isinstance(operator, Quantiser) else y, operator

    def __call__(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        """y, and the operator that a solver may know."""
        y, operator = self.measure(x, ids, seed)
        return y, (self.blind_operator or operator).to(x.device)


@dataclass(frozen=True)
class Custom(Simulation):
    """y = T(x) + σε, where T is a user's own.

    Attributes:
        path: The import path of a class, a function, a ready operator or a deepinv physics.
        arguments: A class is built with them, and a function gets them after x.
    """

    path: str = ""
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)

    def describe(self, chosen: Sequence[str]) -> dict[str, Any]:
        return {**self.arguments, "noise": self.noise}

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        operator = as_operator(self._built, x.device)
        try:
            return probed(operator, tuple(x.shape[1:]), x.device)[0]
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error

    @cached_property
    def _built(self) -> Any:
        # Whatever the user's code draws, every rank and every run must get the same operator.
        with seeded_weights("operator", self.path):
            target = imported("operator", self.path)
            try:
                if isclass(target):
                    return target(**self.arguments)
                return partial(target, **self.arguments) if self.arguments else target
            except (TypeError, ValueError) as error:
                raise InputError(f"cannot build {self.path}: {first_line(error)}") from error


def find_simulation(problem: str, **options: Any) -> Simulation:
    """The simulation for a name in `PROBLEMS` or an operator's import path, with its options.

    Each option must have its field's type, and a number must be finite and not negative.
    """
    if is_import_path(problem):
        kind, noise = Custom, options.pop("noise", Custom.noise)
        options = {"noise": noise, "path": problem, "arguments": options}
    else:
        kind = load_class(look_up("problem", problem, PROBLEMS).simulation)
    types: dict[str, Any] = {
        f.name: dict if get_origin(f.type) is dict else f.type for f in fields(kind)
    }
    for name, value in options.items():
        expected = look_up(f"option of {problem}", name, types)
        fits = isinstance(value, expected) or (type(value) is int and isinstance(0.0, expected))
        if not fits or (isinstance(value, int | float) and not 0 <= value < torch.inf):
            raise InputError(f"{value!r} is not a valid {name} for {problem}")
    return kind(**options)


def simulate(
    problem: str, x: Tensor, *, ids: Sequence[object] | None = None, seed: int = 0, **options: Any
) -> tuple[Tensor, Operator]:
    """Measure images as a named problem does, and return y and the operator.

    Args:
        problem: One of `PROBLEMS`, or the import path of an operator.
        x: (B, C, H, W) in [0, 1], or pairs, (B, 2, C, H, W), for a mixture.
        ids: With the seed, an image's id fixes its noise and its mask. By default, its position.
        options: The problem's, such as `m=100`.
    """
    x = as_tensor(x)
    if not x.is_floating_point():
        raise InputError(f"x must be floating point on [0, 1], not {x.dtype}")
    names = [str(id_) for id_ in (range(len(x)) if ids is None else ids)]
    simulation = find_simulation(problem, **options)
    axes = ("B", "2", "C", "H", "W") if simulation.is_mixture else ("B", "C", "H", "W")
    if x.ndim != len(axes) or len(x) == 0 or len(names) != len(x):
        raise InputError(f"x must be ({', '.join(axes)}) with an id for each, not {tuple(x.shape)}")
    return simulation(x.float(), names, seed)


def each_image(
    purpose: str, ids: Sequence[str], seed: int, draw: Callable[[torch.Generator], Tensor]
) -> Tensor:
    """A draw for each image, (B, ...), fixed by the purpose, the seed and the image's id."""
    return torch.stack([draw(stream(purpose, seed, id_)) for id_ in ids])


def uniform(purpose: str, ids: Sequence[str], seed: int, *ranges: tuple[float, float]) -> Tensor:
    """For each image, a uniform draw from each (low, high) range: (B, len(ranges))."""
    low, high = torch.tensor(ranges).T
    return low + (high - low) * each_image(
        purpose, ids, seed, lambda g: torch.rand(len(low), generator=g)
    )
