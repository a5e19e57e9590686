"""Solvers: immutable values, whose fields the options of `solve` replace.

`preset(name, prior)` gives the one behind a name. The data terms and penalties are the pieces from
which a `LatentSearch` is built.
"""

from ganprior.objectives.latent import (
    absolute_error,
    latent_norm,
    log_probability_fake,
    probability_fake,
    squared_error,
)
from ganprior.solvers.adaptive import ImageAdaptive, IntermediateLayers
from ganprior.solvers.auto import Auto
from ganprior.solvers.back_projection import FilteredBackProjection
from ganprior.solvers.convex import GroupSparse, Sparse, SparseGen
from ganprior.solvers.denoising import DPIR, DPS, DiffPIR
from ganprior.solvers.descent import Descent
from ganprior.solvers.dictionary import Dictionary
from ganprior.solvers.latent import LatentSearch, Map
from ganprior.solvers.linear import EndToEnd, GaussianPosterior, Harmonic, ZeroFilled
from ganprior.solvers.phase_retrieval import HybridInputOutput
from ganprior.solvers.presets import preset
from ganprior.solvers.solver import Solver, conclude
from ganprior.solvers.untrained import DeepImagePrior
from ganprior.tuning import Search

__all__ = [
    "DPIR",
    "DPS",
    "Auto",
    "DeepImagePrior",
    "Descent",
    "Dictionary",
    "DiffPIR",
    "EndToEnd",
    "FilteredBackProjection",
    "GaussianPosterior",
    "GroupSparse",
    "Harmonic",
    "HybridInputOutput",
    "ImageAdaptive",
    "IntermediateLayers",
    "LatentSearch",
    "Map",
    "Search",
    "Solver",
    "Sparse",
    "SparseGen",
    "ZeroFilled",
    "absolute_error",
    "conclude",
    "latent_norm",
    "log_probability_fake",
    "preset",
    "probability_fake",
    "squared_error",
]
