"""A problem made from a user's own operator."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from inspect import isclass
from typing import Any

from torch import Tensor

from ganprior.errors import InputError, first_line
from ganprior.importing import imported
from ganprior.operators import Operator
from ganprior.operators.adapting import as_operator
from ganprior.operators.probes import probe
from ganprior.runtime.seeds import seeded_weights
from ganprior.simulation.simulation import Simulation


@dataclass(frozen=True)
class Custom(Simulation):
    """A class is built with the `arguments`; a function gets them after x.

    Args:
        path: The import path of either, or of a ready operator or deepinv physics.
    """

    path: str = ""
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)

    def describe(self, chosen: Sequence[str]) -> dict[str, Any]:
        return {**self.arguments, "noise": self.noise}

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        operator = as_operator(self._built, x.device)
        try:
            probe(operator, tuple(x.shape[1:]), x.device)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error
        return operator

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
