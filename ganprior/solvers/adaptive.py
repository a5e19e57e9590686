"""Two ways beyond the generator's range, from `csgm`'s z: its weights, or its hidden layers."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from ganprior.errors import InputError, NotApplicable, require_positive
from ganprior.objectives.latent import DataTerm, Objective
from ganprior.optim.gradient import Adam
from ganprior.optim.minimise import minimise
from ganprior.priors import Prior
from ganprior.priors.complex_valued import ComplexBatchNorm
from ganprior.priors.folding import in_order
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import differentiate, flat, unflat
from ganprior.solution import Solution, Status
from ganprior.solvers.latent import LatentSearch
from ganprior.solvers.proximal import proximal_step
from ganprior.solvers.solver import LINEAR, conclude
from ganprior.tuning import Schedule


@dataclass(frozen=True, kw_only=True)
class AdaptedSearch(LatentSearch):
    """A search over z, which gives the solution's z, and then a fixed number of steps."""

    needs: tuple[str, ...] = ("generator", "known", "single")

    @abstractmethod
    def adapt(self, problem: Problem, prior: Prior, z: Tensor) -> Tensor:
        """The images."""

    def run(self, problem: Problem, prior: Prior) -> Solution:
        searched = super().run(problem, prior)
        assert searched.z is not None
        adapted = conclude(problem, self.adapt(problem, prior, searched.z), Adam.name)
        verdicts = zip(searched.status, adapted.status, strict=True)
        status = tuple(last if last == Status.DIVERGED else first for first, last in verdicts)
        return replace(searched, x=adapted.x, residual=adapted.residual, status=status)


@dataclass(frozen=True, kw_only=True)
class ImageAdaptive(AdaptedSearch):
    """x = G(z, θ), where z and a copy θ of G's weights minimise ‖r‖² (Hussein et al. 2020).

    The default rates suit small generators. The authors' are 0.001 for θ and 0.0001 for z.

    Args:
        adaptation_steps: Of Adam. It takes them all, since stopping there is what keeps noise out.
        weight_rate, latent_rate: Adam's, for θ and for z.
        back_project: Whether x + T⁺r follows, as the authors advise for a linear T without noise.
    """

    adaptation_steps: int = 300
    weight_rate: float = 3e-4
    latent_rate: float = 0.01
    back_project: bool = False

    def __post_init__(self) -> None:
        require_positive(int, adaptation_steps=self.adaptation_steps)
        require_positive(weight_rate=self.weight_rate, latent_rate=self.latent_rate)

    def require(self, problem: Problem, prior: Prior) -> None:
        super().require(problem, prior)
        if not (isinstance(prior.generator, nn.Module) and list(prior.generator.parameters())):
            raise NotApplicable("this solver needs a generator that is a module with weights")
        if self.back_project:
            LatentSearch(needs=LINEAR).require(problem, prior)

    def adapt(self, problem: Problem, prior: Prior, z: Tensor) -> Tensor:
        # One image at a time: each has its own weights, and those take the time and the memory.
        rows = torch.arange(len(z), device=z.device).split(1)
        x = torch.cat([self._fit(problem.take(row), prior, z[row]) for row in rows])
        return proximal_step(problem)(x, torch.zeros_like(problem.lam)) if self.back_project else x

    @torch.enable_grad()
    def _fit(self, problem: Problem, prior: Prior, z: Tensor) -> Tensor:
        """The best image on the way. PyTorch's fused Adam passes over the weights only once."""
        generator, z = deepcopy(prior.part("generator")), z.requires_grad_()
        weights = [weight.requires_grad_() for weight in generator.parameters()]
        groups: Any = [{"params": weights}, {"params": [z], "lr": self.latent_rate}]
        optimiser = torch.optim.Adam(groups, self.weight_rate, fused=True)
        best, least = prior(z).detach(), z.new_tensor(torch.inf)
        for _ in range(self.adaptation_steps):
            value = self.data(x := generator(z), problem).sum()
            best, least = x.detach().where(value < least, best), least.fmin(value.detach())
            optimiser.zero_grad()
            value.backward(inputs=[*weights, z])
            optimiser.step()
        return best


@dataclass(frozen=True, kw_only=True)
class IntermediateLayers(AdaptedSearch):
    """For each later layer in turn, its input h minimises ‖r‖² in an L1 ball (Daras et al. 2021).

    The ball is around the h₀ that the earlier layers gave. The authors' radii suit only StyleGAN.
    On validation images, digits are best from 0.3 to 1, and faces from 0.1 to 0.3.

    Args:
        layer_steps: Of projected Adam, for each layer after the first. Any beyond G's last are
            left out.
        radius: Of each ball, as a share of ‖h₀‖₁.
        layer_rate: Adam's, as a share of the mean |h₀|.
    """

    layer_steps: Sequence[int] = (50, 50, 50)
    radius: float = 0.3
    layer_rate: float = 0.1

    def __post_init__(self) -> None:
        require_positive(radius=self.radius, layer_rate=self.layer_rate)
        if not isinstance(self.layer_steps, Sequence) or not self.layer_steps:
            raise InputError("layer_steps must hold a number of steps for each layer")
        for steps in self.layer_steps:
            require_positive(int, layer_steps=steps)

    def require(self, problem: Problem, prior: Prior) -> None:
        super().require(problem, prior)
        if len(stages_of(prior.part("generator"))) < 2:
            raise NotApplicable(
                "this solver needs a generator that it can split: an nn.Sequential with two or "
                "more layers of weights, and not a function or a module with its own forward"
            )

    def adapt(self, problem: Problem, prior: Prior, z: Tensor) -> Tensor:
        stages = stages_of(prior.part("generator"))
        adam = Adam(self.layer_rate, project=partial(onto_l1_ball, mean=self.radius))

        def one_pass(rows: Tensor) -> tuple[Tensor]:
            hidden, rest, part = z[rows], stages, problem.take(rows)
            for steps in self.layer_steps[: len(stages) - 1]:
                hidden, rest = rest[0](hidden), rest[1:]
                objective = HiddenObjective(part, nn.Sequential(*rest), hidden, self.data)
                schedule = Schedule(steps=steps, interval=steps, stop_early=False)
                start = torch.zeros_like(flat(hidden))[:, None]
                hidden = objective.hidden(minimise(objective, adam, start, schedule).point)
            return (nn.Sequential(*rest)(hidden),)

        return in_passes(one_pass, z, problem.shape)[0]


@dataclass(frozen=True, eq=False)
class HiddenObjective(Objective):
    """data(rest(h)), where a point is h − h₀, flat and in units of the mean |h₀|."""

    rest: nn.Module
    centre: Tensor
    data: DataTerm

    def take(self, rows: Tensor) -> Self:
        return replace(super().take(rows), centre=self.centre[rows])

    def hidden(self, point: Tensor) -> Tensor:
        change = point * flat(self.centre).abs().mean(1, keepdim=True)
        return self.centre + unflat(change, self.centre)

    def value_and_gradient(self, point: Tensor) -> tuple[Tensor, Tensor]:
        return differentiate(lambda p: self.data(self.rest(self.hidden(p)), self.problem), point)


def stages_of(generator: nn.Module) -> list[nn.Module]:
    """The generator, cut before each layer that has a matrix or a kernel, but for the first."""
    layers = list(in_order(generator)) if isinstance(generator, nn.Module) else []
    cuts = [
        number
        for number, layer in enumerate(layers)
        if not isinstance(layer, ComplexBatchNorm)
        and any(weight.ndim > 1 for weight in layer.parameters())
    ]
    ends = pairwise([0, *cuts[1:], len(layers)])
    return [nn.Sequential(*layers[start:end]) for start, end in ends] if cuts else []


def onto_l1_ball(rows: Tensor, mean: float) -> Tensor:
    """The nearest rows whose mean magnitude is at most `mean` (Michelot 1986)."""
    sizes, radius = rows.abs(), mean * rows.shape[1]
    threshold, count = torch.zeros_like(sizes[:, 0]), None
    while True:
        above = sizes > threshold[:, None]
        if count is not None and torch.equal(count, above.sum(1)):
            return rows.sign() * (sizes - threshold[:, None]).relu()
        count = above.sum(1)
        threshold = threshold.fmax(((sizes * above).sum(1) - radius) / count)
