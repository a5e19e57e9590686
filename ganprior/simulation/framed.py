"""Restoring an image of any size under a prior of one size: shrink, solve and enlarge.

`make_problem` gives a damage's problem at the prior's size, and `finish` completes the solver's
answer at full size. Each has a default, and a case for the damages that can do better.
"""

from dataclasses import replace
from functools import singledispatch

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ganprior import operators
from ganprior.operators import Operator
from ganprior.optim.conjugate_gradient import roughly_solve
from ganprior.posterior.saved_noise import noise_in, unclipped, whitened
from ganprior.priors import Prior
from ganprior.simulation.damages import (
    Colorize,
    Damage,
    Deblur,
    Denoise,
    Dequantize,
    Inpaint,
    Separate,
    SuperResolve,
)
from ganprior.simulation.frame import Frame, Size, resize
from ganprior.solution import Solution
from ganprior.solvers.solver import Solver
from ganprior.solving import solve

# The ridge ρ caps the gain on noise at 1/(2√ρ), about 3.5. The steps of conjugate gradients are
# few, because each blurs the image at full size twice.
DECONVOLUTION_RIDGE, DECONVOLUTION_STEPS = 0.02, 8


def restore(y: Tensor, damage: Damage, prior: Prior, solver: Solver, seed: int) -> Solution:
    """The solution for images y, (B, C, H, W), with x at full size and on the CPU."""
    frame = frame_for(damage, (y.shape[2], y.shape[3]), prior)
    solution = solve(*make_problem(damage, y, frame), prior, solver, seed=seed)
    alpha = None if solution.alpha is None else solution.alpha.cpu()
    x = finish(damage, frame.view(solution.x.cpu(), frame.size), y, frame, alpha)
    # Scaling down averages noise away, so the solver's estimate would mislead.
    noise = solution.noise if max(y.shape[2:]) <= frame.side else None
    if (deviation := solution.deviation) is not None:
        deviation = frame.view(deviation.cpu(), frame.size).relu()
    return replace(solution, x=x, alpha=alpha, noise=noise, deviation=deviation)


def frame_for(damage: Damage, size: Size, prior: Prior) -> Frame:
    """Without a factor, a small image is enlarged to about the prior's size, and at least twice."""
    side = prior.fixed_shape[-1]
    if isinstance(damage, SuperResolve) and not damage.factor:
        damage = SuperResolve(max(2, round(side / max(size))))
    return Frame(damage.restored_size(size), side)


def _shrunk(y: Tensor, frame: Frame, operator: Operator) -> tuple[Tensor, Operator]:
    small = frame.shrink(y)
    return small, frame.through(operator, small)


@singledispatch
def make_problem(damage: Damage, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
    """The measurements and the operator that the solver gets, on the prior's images."""
    small = frame.shrink(y)
    return _shrunk(small, frame, damage.operator(small))


@make_problem.register
def _(damage: Inpaint, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
    # The mean of the known pixels alone, so that the hole's paint does not bleed into them.
    share = frame.place(damage.known.float()[None, None])
    return frame.place(y * damage.known) / share.clamp(min=0.5), operators.Mask(share > 0.5)


@make_problem.register
def _(damage: Denoise, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
    # Saving the file may have clipped the noise, and JPEG may have thinned it.
    small, operator = _shrunk(unclipped(y), frame, operators.Identity())
    return whitened(small), operator


@make_problem.register
def _(damage: SuperResolve, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
    return _shrunk(y, frame, operators.Identity())  # The frame's view of x takes the blocks' means.


@make_problem.register
def _(damage: Deblur, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
    return _shrunk(y, frame, operators.blur(frame.shrink_kernel(damage.kernel)))


@make_problem.register
def _(damage: Dequantize, y: Tensor, frame: Frame) -> tuple[Tensor, Operator]:
    if frame.scale > 1:  # Repeated pixels would say that the image is blocky.
        return _shrunk(y, frame, damage.operator(y))
    return frame.sample(y), damage.operator(y)  # A mean of levels would be no level.


@singledispatch
def finish(damage: Damage, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
    """The result: x, with what y holds that is finer than the prior's pixels.

    Args:
        x: The solver's answer, scaled to full size.
        alpha: In a blind problem, the operator's estimated parameters, (B, ...).
    """
    return x + frame.detail(y)


@finish.register
def _(damage: Inpaint, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
    return y.where(damage.known, x)


@finish.register
def _(damage: Denoise, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
    """Detail is kept where it stands out from the noise around it (Lee 1980)."""
    if frame.scale >= 1:
        return x
    y = unclipped(y)
    energy = avg_pool2d((y - x).square().mean(1, keepdim=True), 5, 1, 2, count_include_pad=False)
    return x.lerp(y, (1 - noise_in(y).square() / (energy + 1e-12)).relu())


@finish.register
def _(damage: SuperResolve, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
    for _ in range(3):  # Iterated back-projection, until the blocks' means are y.
        x = x + resize(y - resize(x, (y.shape[2], y.shape[3])), frame.size)
    return x


@finish.register
def _(damage: Deblur, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
    """x + Kᵀ(KKᵀ + ρI)⁻¹(y − Kx), where K is the blur: a Tikhonov deconvolution around x."""
    if frame.scale >= 1:
        return x
    blur = operators.blur(damage.kernel)

    def regularised_gram(v: Tensor) -> Tensor:
        blurred = blur(blur.adjoint(v.view_as(y), y.shape[1:]))
        return blurred.flatten(1) + DECONVOLUTION_RIDGE * v

    weights = roughly_solve(regularised_gram, (y - blur(x)).flatten(1), DECONVOLUTION_STEPS)
    return x + blur.adjoint(weights.view_as(y), y.shape[1:])


@finish.register
def _(damage: Colorize, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
    """The result's grey is y."""
    return x + (y - damage.operator(y)(x))


@finish.register
def _(damage: Dequantize, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
    return damage.operator(y).keep_known(x.clamp(0, 1), y)


@finish.register
def _(damage: Separate, x: Tensor, y: Tensor, frame: Frame, alpha: Tensor | None) -> Tensor:
    """y's detail is shared out as the smallest change to x₁ and x₂ that explains it."""
    weights = torch.tensor([damage.weights]) if alpha is None else alpha
    shares = weights / (weights.square().sum(1, keepdim=True) + 1e-12)
    return x + shares[..., None, None, None] * frame.detail(y)[:, None]
