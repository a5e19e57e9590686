"""Every named solver, as a configuration of an algorithm. A new paper is one entry here."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ganprior.errors import InputError, look_up
from ganprior.importing import imported, is_import_path
from ganprior.objectives import latent as terms
from ganprior.objectives.sparsity import BASES
from ganprior.priors.prior import Prior, as_prior
from ganprior.solvers.adaptive import ImageAdaptive, IntermediateLayers
from ganprior.solvers.auto import Auto
from ganprior.solvers.back_projection import FilteredBackProjection
from ganprior.solvers.convex import GroupSparse, Sparse, SparseGen
from ganprior.solvers.denoising import DPIR, DPS, DiffPIR
from ganprior.solvers.descent import Descent, by_encoder, layer_by_layer
from ganprior.solvers.dictionary import Dictionary
from ganprior.solvers.latent import GeneratorSolver, LatentSearch, Map
from ganprior.solvers.linear import BlendedSearch, EndToEnd, GaussianPosterior, Harmonic, ZeroFilled
from ganprior.solvers.phase_retrieval import HybridInputOutput
from ganprior.solvers.solver import Custom, Solver
from ganprior.solvers.untrained import DeepImagePrior
from ganprior.tuning import PLAIN_BFGS, Search, Tuning

KNOWN = "generator", "known"
SINGLE = *KNOWN, "single"


def _presets(tuning: Tuning, search: str) -> dict[str, Solver]:
    """The λ of `yeh` is the authors' 0.03 on [−1, 1]. The others' sweeps are centred on theirs."""

    def pick[T](fast: T, thorough: T, paper: T) -> T:
        return look_up("search", search, {"fast": fast, "thorough": thorough, "paper": paper})

    papers = tuning.papers
    # Where a paper gives no schedule, it has that of Bora et al. with one start.
    once = replace(papers.search, restarts=1)
    from_zero = replace(once, starts="zero", learning_rate=None, **PLAIN_BFGS)
    usual: Any = pick("fast", "thorough", once)
    several: Any = pick("several", "thorough", "paper")
    single: Any = pick("single", "thorough", once)
    csgm: Any = {"penalty": terms.latent_norm, "lam": papers.csgm_lam, "search": several}
    judged: Any = {"search": single, "needs": (*SINGLE, "discriminator")}

    # Shah and Hegde take ten steps, and project by 100 of Adam. Ours adapt η, and project briefly.
    shah = Search(steps=10, starts="random", learning_rate=0.1, inner_steps=100, stop_early=False)
    banked = Search(restarts=8, steps=100, starts="bank", survivors=((10, 1),), tolerance=1e-2)
    brief = tuning.searches["single"]
    brief = replace(brief, steps=50, interval=2, tolerance=10 * brief.tolerance, survivors=())
    brief = replace(brief, restarts=1, inner_steps=6, fallback=replace(banked, restarts=2))
    descent = partial(Descent, adaptive=search != "paper", from_black=search == "paper")
    rmsprop = DeepImagePrior(steps=1000, learning_rate=1e-3, momentum=0)
    iagan, ilo = ImageAdaptive(**csgm), IntermediateLayers(**csgm)
    sampler: Any = {} if search == "fast" else {"gaussian_above": math.inf}
    accuracy = pick(1.0, 20.0, 20.0)
    return {
        "auto": Auto(search=pick("fast", "thorough", "fast")),
        "map": Map(search=usual, hops=pick(tuning.hops, tuning.hops, 0)),
        "least-squares": LatentSearch(lam=None, search=several),
        "csgm": LatentSearch(**csgm, needs=KNOWN),
        "asim": LatentSearch(
            penalty=terms.negative_log_density,
            lam=2 * papers.csgm_lam,
            search=from_zero if search == "paper" else single,
            needs=KNOWN,
        ),
        "yeh": BlendedSearch(
            data=terms.weighted_absolute_error,
            penalty=terms.log_probability_fake,
            lam=0.03 / 2,
            **judged,
        ),
        "siavelis": LatentSearch(
            data=terms.absolute_error, penalty=terms.probability_fake, lam=0.1, **judged
        ),
        "sparse-gen": SparseGen(basis=papers.basis, search=usual),
        "iagan": pick(iagan, iagan, replace(iagan, weight_rate=1e-3, latent_rate=1e-4)),
        "ilo": pick(ilo, ilo, replace(ilo, layer_steps=(50, 25, 25))),
        "pgd": descent(
            penalty=terms.latent_norm,
            lam=papers.pgd_lam,
            search=pick(brief, banked, shah),
            needs=(*KNOWN, "phases"),
        ),
        "phase-pgd": descent(
            penalty=terms.latent_norm,
            lam=papers.pgd_lam,
            search=pick(banked, banked, shah),
            from_black=False,  # A black image has no phase.
            needs=("generator", "magnitudes"),
        ),
        "learned-pgd": descent(
            projector=by_encoder,
            lam=None,
            rate=1.0,
            from_black=True,
            search=replace(shah, steps=30),
            needs=(*SINGLE, "phases", "encoder"),
        ),
        "layerwise": descent(
            projector=layer_by_layer,
            lam=0.1,
            search=shah if search == "paper" else replace(banked, restarts=1, steps=10),
            needs=(*SINGLE, "phases"),
        ),
        "dip": pick(DeepImagePrior(), DeepImagePrior(), rmsprop),
        "dpir": DPIR(),
        "diffpir": DiffPIR(**sampler),
        "dps": DPS(**sampler),
        "lasso-dct": Sparse(sparsity=BASES["dct"], accuracy=accuracy),
        "tv": Sparse(accuracy=accuracy),
        "group-sparse": GroupSparse(accuracy=accuracy),
        "dictionary": Dictionary(),
        "end-to-end": EndToEnd(),
        "zero-filled": ZeroFilled(),
        "fbp": FilteredBackProjection(),
        "hio": HybridInputOutput(),
        "harmonic": Harmonic(),
        "gaussian": GaussianPosterior(),
    }


SOLVERS = tuple(_presets(Tuning(), "fast"))


def preset(name: str, prior: Prior | tuple[Prior, Prior], search: str = "fast") -> Solver:
    """The solver behind a name, with the settings that are stored with this prior.

    Args:
        search: `fast`, `thorough`, or `paper` for the authors' schedule. The objective is the same.
    """
    return look_up("solver", name, _presets(as_prior(prior).tuning, search))


def find_solver(
    solver: str | Solver | Callable[..., Any],
    prior: Prior,
    lam: Any = None,
    search: str | Search | None = None,
    **options: Any,
) -> Solver:
    """What the arguments of `solve` mean: a name, an import path, a `Solver` or a function."""
    name = solver if isinstance(solver, str) else getattr(solver, "__name__", type(solver).__name__)
    if isinstance(solver, str) and is_import_path(solver):
        solver = imported("solver", solver)
        # An evaluation names one search for all its solvers. A user's own has made its choice.
        search = search if isinstance(solver, GeneratorSolver) and search != "fast" else None
    if isinstance(solver, type):
        raise InputError(f"the solver {name} is a class; give an instance, such as {name}()")
    if isinstance(solver, str):
        named = search if isinstance(search, str) else "fast"
        solver, search = preset(solver, prior, named), None if search == named else search
    options |= {} if search is None else {"search": search}
    if not isinstance(solver, Solver):
        solver, options = Custom.of(solver, name, **options), {}
    if lam is not None and solver.lam is None:
        raise InputError(f"the solver {name} has no λ to set")
    return solver.with_options(**options, **{} if lam is None else {"lam": lam})
