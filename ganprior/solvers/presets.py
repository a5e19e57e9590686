"""Every named solver: an algorithm, an objective, a default λ, and its ways to search."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ganprior.errors import look_up
from ganprior.importing import imported, is_import_path
from ganprior.objectives import data_terms as data
from ganprior.objectives import penalties
from ganprior.objectives.sparsity import BASES, TotalVariation
from ganprior.priors import Prior, Product
from ganprior.search import starts
from ganprior.search.adam import Adam
from ganprior.search.bfgs import BFGS, TEXTBOOK
from ganprior.search.minimise import Schedule
from ganprior.search.projected_gradient import ProjectedGradient
from ganprior.search.projectors import BySearch, Projector, by_encoder, layer_by_layer
from ganprior.search.search import Search
from ganprior.solvers import requirements as need
from ganprior.solvers.auto import Auto
from ganprior.solvers.custom import custom_preset
from ganprior.solvers.dictionary import Dictionary
from ganprior.solvers.end_to_end import EndToEnd
from ganprior.solvers.gaussian import GaussianPosterior
from ganprior.solvers.harmonic import PoissonBlended, harmonic
from ganprior.solvers.latent_search import Descent, LatentSearch, Map
from ganprior.solvers.preset import Preset
from ganprior.solvers.scales import DIGITS, Scale, scale_of
from ganprior.solvers.solver import Solver
from ganprior.solvers.sparse import GroupSparse, Sparse, SparseGen
from ganprior.solvers.untrained import DeepImagePrior
from ganprior.solvers.zero_filled import zero_filled

KNOWN = (need.known,)
SINGLE = need.known, need.single
LINEAR = *SINGLE, need.linear
JUDGED = *SINGLE, need.discriminator


def _searches(scale: Scale, haste: float) -> dict[str, Preset]:
    def both(solver: Callable[[Search], Solver], paper: Search) -> tuple[Solver, Solver]:
        return solver(scale.several if paper.count > 1 else scale.single), solver(paper)

    restarted, once = scale.csgm, replace(scale.csgm, count=1)
    from_zero = replace(once.by(lambda _: TEXTBOOK), starts=starts.zero)
    plain = partial(LatentSearch, data.squared_error, penalties.no_penalty)
    bora = partial(LatentSearch, data.squared_error, penalties.latent_norm)
    asim = partial(LatentSearch, data.squared_error, penalties.latent_surprise)
    yeh = partial(LatentSearch, data.weighted_absolute_error, penalties.log_probability_fake)
    siavelis = partial(LatentSearch, data.absolute_error, penalties.probability_fake)
    dhar = partial(SparseGen, basis=scale.basis)
    return {
        "auto": Preset(Auto(scale.fast, haste), options=("samples",)),
        "map": Preset(
            Map(scale.fast, hops=scale.hops), Map(once), options=("noise", "latent_density")
        ),
        "least-squares": Preset(*both(plain, restarted)),
        "csgm": Preset(*both(bora, restarted), scale.csgm_lam, KNOWN),
        "asim": Preset(*both(asim, from_zero), 2 * scale.csgm_lam, KNOWN),
        "yeh": Preset(*both(lambda search: PoissonBlended(yeh(search)), once), 0.03 / 2, JUDGED),
        "siavelis": Preset(*both(siavelis, once), 0.1, JUDGED),
        "sparse-gen": Preset(dhar(scale.fast), dhar(once), 0.01, LINEAR, ("basis",)),
    }


def _descents(scale: Scale) -> dict[str, Preset]:
    def fixed(descent: ProjectedGradient, steps: int) -> Search:
        return Search(starts.random, 1, Schedule(descent, steps, stop_early=False))

    def patient(projector: Projector, count: int, steps: int) -> Search:
        descent = ProjectedGradient(projector, adaptive=True)
        return Search(starts.best_fitting, count, Schedule(descent, steps, {10: 1}, 1e-2))

    adam, bfgs = BySearch(Adam(0.1), 100), BySearch(BFGS(), 4)
    usual = ProjectedGradient(BySearch(BFGS(), 6), adaptive=True)
    schedule = Schedule(usual, 50, tolerance=10 * scale.single.schedule.tolerance, round=2)
    brisk = replace(scale.single, count=1, schedule=schedule, fallback=patient(bfgs, 2, 100))

    penalised = partial(Descent, penalties.latent_norm)
    plain = partial(Descent, penalties.no_penalty)
    from_black = partial(ProjectedGradient, from_black=True)
    shah = penalised(brisk), penalised(fixed(from_black(adam), 10))
    widest = penalised(patient(bfgs, 8, 100))
    # A black image has no phase, so this starts from G(z).
    phased = widest, penalised(fixed(ProjectedGradient(adam), 10))
    raj = plain(fixed(from_black(by_encoder, rate=1.0), 30))
    lei = plain(patient(layer_by_layer, 1, 10)), plain(fixed(from_black(layer_by_layer), 10))
    descent = partial(Preset, options=("step_size",))
    return {
        "pgd": descent(*shah, scale.pgd_lam, (need.known, need.phases), thorough=widest),
        "phase-pgd": descent(*phased, scale.pgd_lam, (need.magnitudes,)),
        "learned-pgd": descent(raj, needs=(*SINGLE, need.phases, need.encoder)),
        "layerwise": descent(*lei, 0.1, (*SINGLE, need.phases, need.fully_connected)),
    }


def _convex(solver: Sparse | GroupSparse, *options: str) -> Preset:
    exact = replace(solver, care=20)
    return Preset(solver, exact, 0.01, LINEAR, options, thorough=exact)


_RMSPROP = Schedule(Adam(0.001, betas=(0.0, 0.99)), 1000, stop_early=False)
_ADAM = Schedule(Adam(0.02, betas=(0.9, 0.99)), 300, stop_early=False)
_BASELINES = {
    "dip": Preset(DeepImagePrior(_ADAM), DeepImagePrior(_RMSPROP), 0.01, (*SINGLE, need.square)),
    "lasso-dct": _convex(Sparse(BASES["dct"])),
    "tv": _convex(Sparse(TotalVariation())),
    "group-sparse": _convex(GroupSparse(), "wavelet"),
    "dictionary": Preset(Dictionary(), lam=0.01, needs=LINEAR, options=("atoms",)),
    "end-to-end": Preset(EndToEnd(), needs=LINEAR, options=("network",), batches=16),
    "zero-filled": Preset(zero_filled, needs=(need.fourier,)),
    "harmonic": Preset(harmonic, needs=(need.mask, need.single)),
    "gaussian": Preset(GaussianPosterior(), lam=0.01**2, needs=LINEAR, batches=16),
}


def _presets(scale: Scale, haste: float = 1) -> dict[str, Preset]:
    return _searches(scale, haste) | _descents(scale) | _BASELINES


SOLVERS = tuple(_presets(DIGITS))


def find_preset(name: str, prior: Prior, search: str = "fast", many_minima: bool = False) -> Preset:
    """The preset for this prior's images, with as many starts as the problem calls for."""
    if is_import_path(name):
        return custom_preset(name, imported("solver", name))
    scale, haste = scale_of(prior), 1.0
    if search == "thorough":
        scale = scale.with_only(scale.thorough)
    elif isinstance(prior, Product):
        haste = min(scale_of(part).haste for part in (prior.first, prior.second))
        scale = scale.with_only(scale.pairs)
    elif many_minima:
        scale, haste = scale.with_only(scale.wide), scale.haste
    return look_up("solver", name, _presets(scale, haste))
