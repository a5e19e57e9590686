"""Annealed sampling, for any operator: add noise, denoise, move towards the measurements."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import cycle

import torch
from torch import Tensor

from ganprior.operators import LinearParametric
from ganprior.posterior.data_step import DataStep
from ganprior.posterior.inference import Inference
from ganprior.posterior.linearisation import Linearisation

SCOUT_SIGMA = 0.3
BLIND_SCOUTS = 4
ALPHA_INERTIA = 2


@dataclass(frozen=True)
class Annealing:
    """σ falls from a first value to `last`, evenly in its `curve`th root.

    Args:
        memory: Whether a step keeps as much of the last one's noise as a true diffusion does.
            Fresh noise mixes faster, but the draws spread less.
        temperature: Scales the noise.
        slack: The data step's.
        lead: Extrapolates the estimates by this share of a step. Without it, draws spread less.
        held: Further steps at the last σ, whose estimates are averaged.
    """

    steps: int
    curve: float
    memory: bool
    temperature: float = 1.0
    slack: float = 0.01
    last: float = 0.01
    lead: float = 0.0
    held: int = 0

    def run(
        self,
        copy: Tensor,
        first: Tensor,
        clean: Callable[[Tensor, Tensor], Tensor],
        noise: Callable[[int], Tensor],
    ) -> Tensor:
        """From a `copy` with noise of deviation `first`, by turns of `clean(copy, σ)` and noise."""
        top, bottom = (end ** (1 / self.curve) for end in (first, (first / 4).clamp(max=self.last)))
        shares = torch.arange(self.steps + self.held, device=first.device) / (self.steps - 1)
        sigmas = top.lerp(bottom, shares.clamp(max=1)[:, None, None]) ** self.curve
        x = last = mean = clean(copy, first)
        for step in range(1, len(sigmas)):
            kept = self.memory * (sigmas[step] / sigmas[step - 1]).square()
            fresh = self.temperature * sigmas[step] * (1 - kept).sqrt()
            copy = x.lerp(last, -self.lead).lerp(copy, kept).addcmul(fresh, noise(step))
            x, last = clean(copy, sigmas[step]), x
            mean = x if step < self.steps else mean.lerp(x, 1 / (step - self.steps + 2))
        return mean.clamp(0, 1)


AVERAGING = Annealing(16, curve=3, memory=False, temperature=0.8)
# Within its bin every value is in doubt, so a mean needs many draws, and no fine steps.
AVERAGING_IN_BINS = replace(AVERAGING, steps=14, held=10, last=0.05, temperature=1.0)
SAMPLING = Annealing(24, curve=5, memory=True, last=0.004, lead=0.5)
SCOUTING = Annealing(12, curve=7, memory=True)
# A wrong α must not be fitted exactly, or the images would only confirm it.
BLIND_SCOUTING = replace(SCOUTING, slack=0.3)


def run_chains(
    inference: Inference,
    plan: Annealing,
    count: int,
    noise: Tensor,
    first: Tensor,
    copy: Tensor | None = None,
) -> Tensor:
    """`count` draws for each image, (B, count, n).

    Args:
        noise: The measurements' deviation, (B, 1).
        first: The first σ, (B, 1).
        copy: Images with that much noise, (B, n). By default, it is added to the model's start.
    """
    rows = torch.arange(len(noise), device=noise.device).repeat_interleave(count)
    inference, noise, first = inference.take(rows), noise[rows], first[rows]
    start, mirrored = inference.model.start, cycle([False, True])

    def draw(step: int) -> Tensor:
        return inference.noise(start, "chain", step, count=count)

    def clean(copy: Tensor, sigma: Tensor) -> Tensor:
        x = inference.model.denoise(copy, sigma, next(mirrored))
        return DataStep(inference, x, sigma, noise, plan.slack).x

    copies = start + plan.temperature * first * draw(0) if copy is None else copy[rows]
    return plan.run(copies, first, clean, draw).unflatten(0, (-1, count))


class Scout:
    """One chain for each image, which learns the `noise` as it goes, and `alpha` if it is blind."""

    def __init__(
        self, inference: Inference, blind: LinearParametric | None, alpha: Tensor | None
    ) -> None:
        self.inference, self.blind, self.alpha = inference, blind, alpha
        start = inference.model.start
        near, first = Linearisation(inference, start), torch.full_like(start[:, :1], SCOUT_SIGMA)
        self.noise = near.mean(near.residual().square()).sqrt() / 3
        self.plan, self.steps = BLIND_SCOUTING if blind else SCOUTING, 0
        for _ in range(BLIND_SCOUTS if blind else 1):
            start = self.plan.run(start + first * self._draw(0), first, self._clean, self._draw)

    def _draw(self, step: int) -> Tensor:
        return self.inference.noise(self.inference.model.start, "scout", self.steps)

    def _clean(self, copy: Tensor, sigma: Tensor) -> Tensor:
        model, problem = self.inference.model, self.inference.problem
        x, self.steps = model.denoise(copy, sigma), self.steps + 1
        if self.blind and self.alpha is not None:
            self.alpha = self.blind.refine(model.images(x), problem.y, self.alpha, ALPHA_INERTIA)
            known = replace(problem, operator=self.blind.given(self.alpha))
            self.inference = replace(self.inference, problem=known)
        moved = DataStep(self.inference, x, sigma, self.noise, self.plan.slack)
        if not self.blind or self.steps % 2:  # With α unknown there are many more steps.
            self.noise = moved.likelier_noise(self.steps)
        return moved.x
