from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.optimize
import torch

from ganprior import simulate, solve
from ganprior.objectives.latent import LatentObjective, Objective, latent_norm
from ganprior.objectives.sparsity import BASES, TotalVariation
from ganprior.operators import Identity, Mask
from ganprior.optim.gradient import BFGS, LBFGS, Adam
from ganprior.optim.minimise import minimise
from ganprior.optim.splitting import PrimalDual
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import differentiate
from ganprior.solvers import Descent, Search, starts
from ganprior.tuning import Schedule


@dataclass
class Toy:
    """function(point, parameter), with a parameter for each row."""

    function: object
    parameter: torch.Tensor
    batch_sizes: list

    def take(self, rows):
        return replace(self, parameter=self.parameter[rows])

    def value_and_gradient(self, point):
        self.batch_sizes.append(len(point))
        return differentiate(lambda p: self.function(p, self.parameter), point)

    def scale(self, value):
        return value.abs()


def rosenbrock(x, shift):
    x = x - shift
    return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(1)


def bowl(x, centre):
    return 1 + (x - centre).square().sum(1)


@pytest.mark.parametrize("optimiser", [BFGS(), LBFGS()], ids=["bfgs", "l-bfgs"])
def test_bfgs_finds_what_scipy_finds_on_each_row(optimiser, random):
    shifts = torch.randn(6, 3, generator=random) / 2
    found = minimise(
        Toy(rosenbrock, shifts, []), optimiser, torch.zeros(6, 1, 3), Schedule(steps=300)
    )
    for point, shift in zip(found.point, shifts.double().numpy(), strict=True):
        expected = scipy.optimize.minimize(scipy.optimize.rosen, -shift).x + shift
        np.testing.assert_allclose(point, expected, atol=1e-3)
    assert found.converged.all()


def test_adam_takes_pytorchs_steps(random):
    shifts, point = torch.randn(2, 4, 3, generator=random)
    objective, reference = Toy(rosenbrock, shifts, []), point.clone().requires_grad_()
    state, optimiser = Adam(0.05).start(objective, point), torch.optim.Adam([reference], 0.05)
    for _ in range(30):
        state = Adam(0.05).step(objective, state)
        optimiser.zero_grad()
        rosenbrock(reference, shifts).sum().backward()
        optimiser.step()
    torch.testing.assert_close(state["point"], reference.detach(), atol=1e-4, rtol=0)


def test_finished_rows_leave_the_batch():
    objective = Toy(bowl, torch.tensor([[0.0], [3.0]]), [])
    found = minimise(objective, Adam(0.05), torch.zeros(2, 1, 1), Schedule(steps=500))
    assert found.steps[0] == 10 < found.steps[1] < 500
    assert objective.batch_sizes[0] == 2
    assert objective.batch_sizes[-1] == 1


def test_the_best_iterate_is_returned_not_the_last():
    start = torch.tensor([[[0.01]]])
    found = minimise(Toy(bowl, torch.zeros(1, 1), []), Adam(5.0), start, Schedule(steps=3))
    assert torch.equal(found.point, start[0])


def test_starts_compete_only_within_their_image():
    def two_wells(x, tilt):
        return (10 + (x.square() - 1).square() + tilt[:, :1] * x + tilt[:, 1:]).sum(1)

    objective = Toy(two_wells, torch.tensor([[0.3, 0.0], [-0.3, 5.0]]), [])
    both_wells = torch.tensor([[-1.2], [1.2]]).expand(2, 2, 1)
    found = minimise(objective, BFGS(), both_wells, Schedule(steps=50, survivors=((10, 1),)))
    assert found.point.sign().flatten().tolist() == [-1, 1]
    assert objective.batch_sizes[-1] <= 2


def test_a_nan_row_spoils_no_other():
    centres = torch.tensor([[1.0], [torch.nan], [2.0]])
    found = minimise(Toy(bowl, centres, []), BFGS(), torch.zeros(3, 1, 1), Schedule(steps=50))
    assert found.value.isfinite().tolist() == [True, False, True]
    assert found.point.flatten().tolist() == pytest.approx([1, 0, 2], abs=1e-3)


def test_a_row_with_no_finite_gradient_has_diverged():
    def cusp(x, shift):
        return 1 + (x - shift).square().sum(1).sqrt()

    shifts = torch.tensor([[0.0], [1.0]])
    found = minimise(Toy(cusp, shifts, []), BFGS(), torch.zeros(2, 1, 1), Schedule(steps=20))
    assert found.value.isfinite().tolist() == [False, True]


def test_passes_shrink_until_they_fit_in_memory():
    def doubled(rows):
        if len(rows) > 8:
            raise torch.OutOfMemoryError
        return (2 * rows,)

    assert in_passes(doubled, torch.empty(37), (1, 28, 28))[0].tolist() == list(range(0, 74, 2))


@pytest.mark.parametrize(("name", "options"), [("sensing", {}), ("inpaint", {"mask": "random"})])
def test_starts_are_the_banks_best_by_brute_force(name, options, prior, digits):
    y, operator = simulate(name, digits[:3], **options)
    problem = Problem.of(y, operator, prior)
    latents, images = starts.bank(problem, prior)
    misfits = torch.stack([problem.residual(x.expand(3, -1, -1, -1)).norm(dim=1) for x in images])
    assert torch.equal(starts.from_bank(problem, prior, 2), latents[misfits.argsort(0)[:2].T])


def test_the_gain_is_what_the_operator_does_to_differences(prior, digits):
    def gain_of(operator):
        problem = Problem(operator(digits[:2]), operator, prior.image_shape, torch.zeros(2))
        return starts.gain(problem, prior).tolist()

    assert gain_of(Identity()) == pytest.approx([1, 1])
    assert gain_of(simulate("sensing", digits[:2], m=200)[1]) == pytest.approx([1, 1], abs=0.1)
    all_or_none = torch.tensor([1, 0]).view(2, 1, 1, 1).expand(2, 1, 28, 28)
    assert gain_of(Mask(all_or_none)) == pytest.approx([1, 0], abs=1e-6)


@pytest.mark.parametrize(
    "optimiser",
    [
        BFGS(),
        Adam(0.1),
        LBFGS(),
        Descent(),
        PrimalDual(BASES["dct"]),
        PrimalDual(TotalVariation()),
    ],
)
def test_a_step_stays_on_its_device_and_never_reads_a_value(optimiser, colour_prior):
    """The meta device holds no values, so whatever would make a GPU wait fails on it."""
    prior = deepcopy(colour_prior).to("meta")
    y = torch.zeros(3, *prior.image_shape, device="meta")
    known = torch.ones(3, 1, 12, 12, dtype=torch.bool, device="meta")
    problem = Problem(y, Mask(known), prior.image_shape, torch.zeros(3, device="meta"))
    if isinstance(optimiser, Descent):
        optimiser = optimiser.optimiser(Search(steps=1, preconditioned=False), prior, y.device)
    if isinstance(optimiser, PrimalDual):
        objective, point = Objective(problem), y
    else:
        objective, point = (
            LatentObjective(problem, prior, penalty=latent_norm),
            starts.zero(problem, prior, 1)[:, 0],
        )
    state = optimiser.step(objective, optimiser.start(objective, point))
    assert {tensor.device.type for tensor in state.values()} == {"meta"}


@pytest.mark.slow
def test_a_users_function_that_folds_gets_a_wider_search(prior, assert_recovered):
    def squares(x):
        return (x - torch.nn.functional.avg_pool2d(x, 3, 1, 1)).square()

    # The usual search leaves this digit at 17 dB.
    x = prior(torch.randn(40, 20, generator=torch.Generator().manual_seed(5))[9:10])
    assert_recovered(solve(squares(x), squares, prior, "map").x, x, worst=60, mean=60)
    for function in torch.sigmoid, torch.square, lambda x: x + (9 * x).sin() / 9, torch.Tensor.diff:
        assert not starts.is_folded(Problem.of(function(x), function, prior))
