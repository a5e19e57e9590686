"""Recognising a user's function as a mask, whose known pixels can then be kept."""

from dataclasses import replace

import torch

from ganprior.operators import Function, Identity, Mask
from ganprior.operators.physics import Physics
from ganprior.problem import Problem
from ganprior.runtime.seeds import stream


def as_mask(problem: Problem) -> Problem:
    """With a `Mask` or `Identity`, if the user's function is one."""
    operator, shape = problem.operator, problem.prior.image_shape
    if (
        not isinstance(operator, Function | Physics)
        or problem.y.shape[1:] != shape
        or len(shape) > 3
    ):
        return problem
    x = torch.rand(shape, generator=stream("mask")).to(problem.y.device) / 2 + 0.25
    x = x.expand(operator.images or 1, *shape)
    measured = operator(x)
    known = measured == x
    if problem.y.is_complex() or not (known | (measured == 0)).all():
        return problem
    if not problem.is_linear():  # A threshold also gives x or 0.
        return problem
    return replace(
        problem, y=problem.y * known, operator=Identity() if known.all() else Mask(known)
    )
