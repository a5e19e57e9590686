"""Undersampled Fourier measurements."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ganprior.errors import InputError, unknown_name
from ganprior.operators import Fourier, Operator
from ganprior.operators.fourier import line_mask, radial_mask
from ganprior.runtime.seeds import stream
from ganprior.simulation.simulation import Simulation


@dataclass(frozen=True)
class Mri(Simulation):
    """`mask` is lines or radial, and keeps `share` of the frequencies."""

    mask: str = "lines"
    share: float = 0.25

    def operator(self, x: Tensor, ids: Sequence[str], seed: int) -> Operator:
        height, width = x.shape[2:]
        if not 0 < self.share <= 1:
            raise InputError(f"share must be above 0 and at most 1, not {self.share}")
        if self.mask == "lines":
            return Fourier(line_mask(height, width, self.share, stream("lines", seed)))
        if self.mask == "radial":
            return Fourier(radial_mask(height, width, self.share))
        raise unknown_name("mask", self.mask, ["lines", "radial"])
