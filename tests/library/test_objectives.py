from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter
from scipy.special import expit

from ganprior import simulate
from ganprior.objectives.latent import LatentObjective, MapObjective
from ganprior.objectives.likelihoods import NOISES
from ganprior.problem import Problem
from ganprior.solvers import Map, preset

LAM = 0.7
PUBLISHED = {
    "least-squares": lambda r, z, real, w: r @ r,
    "csgm": lambda r, z, real, w: r @ r + LAM * z @ z,
    "pgd": lambda r, z, real, w: r @ r + LAM * z @ z,
    "asim": lambda r, z, real, w: r @ r + LAM * z @ z / 2,
    "yeh": lambda r, z, real, w: abs(w * r).sum() + LAM * np.log(1 - real),
    "siavelis": lambda r, z, real, w: abs(r).sum() - LAM * real + LAM,
    "map": lambda r, z, real, w: np.log(r @ r) + z @ z / len(r),
}


def objective_of(solver, problem, prior):
    if isinstance(solver, Map):
        return MapObjective(problem, prior, NOISES[solver.noise].data, solver.penalty)
    return LatentObjective(problem, prior, solver.data, solver.penalty)


@pytest.mark.parametrize("search", ["fast", "paper"])
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_preset_minimises_its_published_objective(name, search, prior, digits, random):
    y, mask = simulate("inpaint", digits[:3], mask="random")
    z = torch.randn(3, prior.latent_dim, generator=random)
    x, solver = prior(z), preset(name, prior, search)
    problem = replace(Problem.of(y, mask, prior), lam=torch.full((3,), LAM))
    values = objective_of(solver, problem, prior)(z)
    real = expit(prior.discriminator(x).numpy())
    for row, value in enumerate(values):
        observed = (y - x)[row][mask.known[row]].numpy()
        missing = (~mask.known[row, 0]).double().numpy()
        share = uniform_filter(missing, 7, mode="constant") / uniform_filter(
            1 + 0 * missing, 7, mode="constant"
        )
        expected = PUBLISHED[name](observed, z[row].numpy(), real[row], share[missing == 0])
        assert value == pytest.approx(expected, 1e-4)


def test_map_stays_finite_on_a_perfect_fit(prior):
    z = torch.ones(4, prior.latent_dim)
    y, identity = simulate("denoise", prior(z), noise=0)
    objective = objective_of(preset("map", prior), Problem.of(y, identity, prior), prior)
    assert all(part.isfinite().all() for part in objective.value_and_gradient(z))
