"""Measuring known images, for experiments: by a named problem, or by a user's own operator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property, partial
from inspect import isclass
from typing import Any, ClassVar, get_origin

import torch
from torch import Tensor

from ganprior.errors import InputError, first_line, look_up
from ganprior.importing import imported, is_import_path
from ganprior.operators import Operator, Quantiser, Weighted
from ganprior.operators.physics import as_operator
from ganprior.operators.probes import probed
from ganprior.runtime.precision import true_float32
from ganprior.runtime.rows import as_tensor, by_row, flat, without_numpy_scalars
from ganprior.runtime.seeds import seeded_weights, stream
from ganprior.simulation.table import PROBLEMS, load_class

# Each kind, and the option that says how much of it there is.
NOISE_KINDS = {"gaussian": "", "impulse": "impulse_share", "poisson": "peak"}
OF_NOISE = "noise", "noise_kind", "impulse_share", "peak"
# A blur by FFT leaves black this far below zero.
ROUNDING = 1e-5


@dataclass(frozen=True)
class Simulation(ABC):
    """y = T(x) + σε, with ε ~ N(0, I). A subclass gives T, and its fields are the options.

    Its methods take the true images x, (B, C, H, W) on [0, 1], an id for each, and a seed. An id
    and the seed fix whatever is drawn for that image, so y does not depend on the batch.

    Attributes:
        noise: σ. If T ends by rounding, the noise is added before that.
        noise_kind: `gaussian`. With `impulse`, an `impulse_share` of the measurements are then set
            to the least or the greatest of them. With `poisson`, y holds counts in place of all
            that, and T gives their means: at most `peak`, for a white image.
        blind_operator: In a blind problem, what the solver gets in place of T: the same model,
            with unknown parameters.
        is_mixture: Whether x holds pairs of images, (B, 2, C, H, W).
        is_folded: Whether T folds different values onto one, as |·| and mod do.
    """

    noise: float = 0.01
    _: KW_ONLY
    noise_kind: str = "gaussian"
    impulse_share: float = 0.1
    peak: float = 10.0
    blind_operator: ClassVar[Operator | None] = None
    is_mixture: ClassVar[bool] = False
    is_folded: ClassVar[bool] = False

    @abstractmethod
    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        """T, with its true parameters."""

    def crop(self, x: Tensor) -> Tensor:
        """The largest part of each image that T can measure."""
        return x

    def deviation(self, clean: Tensor) -> Tensor | float:
        """σ, for a subclass in which it depends on other options, or on T(x)."""
        return self.noise

    def describe(self, chosen: Sequence[str]) -> dict[str, Any]:
        """The options that name a task: the first (or else the noise), and the `chosen` ones."""
        first, *others = [*(f.name for f in fields(self) if f.name not in OF_NOISE), "noise"]
        first = "peak" if first == "noise" and self.noise_kind == "poisson" else first
        named = {name: getattr(self, name) for name in (first, *others) if name in (first, *chosen)}
        return named | self._describe_noise()

    def _describe_noise(self) -> dict[str, Any]:
        own = NOISE_KINDS[self.noise_kind]
        return {name: getattr(self, name) for name in ("noise_kind", own)} if own else {}

    def measure(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        """y, (B, ...), and the true operator."""
        operator = self.operator(x, ids, seed).to(x.device)
        if self.noise_kind == "poisson":
            return self._counted(x, operator, ids, seed)
        clean = operator.smooth(x)
        kind = torch.complex64 if clean.is_complex() else torch.float32
        noise = each_image(
            "noise", ids, seed, lambda g: torch.randn(clean.shape[1:], generator=g, dtype=kind)
        )
        y = clean + self.deviation(clean) * noise.to(x.device) * operator.observed(clean)
        if self.noise_kind == "impulse":
            draws = each_image("impulse", ids, seed, lambda g: torch.rand(y.shape[1:], generator=g))
            y = _with_impulses(y, clean, draws.to(x.device) / self.impulse_share, operator)
        return operator.level_of(y) if isinstance(operator, Quantiser) else y, operator

    def _counted(
        self, x: Tensor, operator: Operator, ids: Sequence[str], seed: int
    ) -> tuple[Tensor, Operator]:
        clean, white = operator.smooth(x), operator.smooth(torch.ones_like(x))
        is_plain = not (isinstance(operator, Quantiser) or self.blind_operator)
        if not is_plain or clean.is_complex() or clean.min() < -ROUNDING * white.abs().max():
            raise InputError("Poisson noise needs a known T with T(x) ≥ 0, that does not round")
        brightest = flat(white).amax(1)[: operator.images or 1]
        operator = Weighted(operator, by_row(self.peak / brightest, clean))
        means = zip(operator(x).relu().cpu(), ids, strict=True)
        counts = [torch.poisson(mean, stream("noise", seed, id_)) for mean, id_ in means]
        return torch.stack(counts).to(x.device), operator

    def __call__(self, x: Tensor, ids: Sequence[str], seed: int) -> tuple[Tensor, Operator]:
        """y, and the operator that a solver may know."""
        with true_float32():
            y, operator = self.measure(x, ids, seed)
        return y, (self.blind_operator or operator).to(x.device)


def _with_impulses(y: Tensor, clean: Tensor, draws: Tensor, operator: Operator) -> Tensor:
    """Where a draw is below ½ the image's least measurement, and below 1 its greatest."""
    low, high = (by_row(end, y) for end in flat(clean).aminmax(dim=1))
    if y.ndim == 4 and not y.is_complex():  # In an image, they are at least black and white.
        low, high = low.clamp(max=0), high.clamp(min=1)
    return low.where(draws < 0.5, high).to(y).where((draws < 1) & operator.observed(y), y)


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
        return {**self.arguments, "noise": self.noise} | self._describe_noise()

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        operator = as_operator(self.built, x.device)
        try:
            return probed(operator, tuple(x.shape[1:]), x.device)[0]
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error

    @cached_property
    def built(self) -> Any:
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
        kind, own = Custom, [*OF_NOISE] if "noise_kind" in options else ["noise"]
        own += ["share"] * (options.get("noise_kind") == "impulse")
        noise = {name: options.pop(name) for name in own if name in options}
        options = noise | {"path": problem, "arguments": options}
    else:
        kind = load_class(look_up("problem", problem, PROBLEMS).simulation)
    types: dict[str, Any] = {
        f.name: dict if get_origin(f.type) is dict else f.type for f in fields(kind)
    }
    if options.get("noise_kind") == "impulse" and "share" in options and "share" not in types:
        options["impulse_share"] = options.pop("share")
    for name, value in options.items():
        expected = look_up(f"option of {problem}", name, types)
        fits = isinstance(value, expected) or (type(value) is int and isinstance(0.0, expected))
        if not fits or (isinstance(value, int | float) and not 0 <= value < torch.inf):
            raise InputError(f"{value!r} is not a valid {name} for {problem}")
    simulation = kind(**options)
    used = look_up("noise_kind", simulation.noise_kind, NOISE_KINDS)
    for noise_kind, name in NOISE_KINDS.items():
        if name in options and name != used:
            raise InputError(f"{name} needs noise_kind={noise_kind}")
    if simulation.noise_kind == "poisson" and options.get("noise"):
        raise InputError("noise does not apply to noise_kind=poisson, where peak sets the noise")
    if simulation.impulse_share > 1 or simulation.peak == 0:
        raise InputError("the share of impulses must be at most 1, and peak must be positive")
    return simulation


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
    simulation = find_simulation(problem, **without_numpy_scalars(options))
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
