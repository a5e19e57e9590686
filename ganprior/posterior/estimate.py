"""The posterior mean and samples, by whichever of the two methods suits each row's operator."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ganprior.operators import Quantiser
from ganprior.posterior.chains import AVERAGING, AVERAGING_IN_BINS, SAMPLING, Scout, run_chains
from ganprior.posterior.inference import Inference
from ganprior.posterior.messages import pass_messages, spreads
from ganprior.runtime.batching import images_per_search
from ganprior.runtime.rows import in_groups, numbers_of

CHAINS = 4
# Chains mix badly against a bin's edge that is any sharper.
SOFTEST_EDGE = 0.015


class Estimate(NamedTuple):
    """On flat rows: the mean, (B, n), the noise's deviation, (B, 1), and draws, (B, S, n)."""

    x: Tensor
    noise: Tensor
    draws: Tensor


def estimate(inference: Inference, doubt: float, draws: int = 0) -> Estimate:
    """`doubt` is the σ at which chains leave from the model's start."""
    even = spreads(inference) & (not isinstance(inference.problem.operator, Quantiser))

    def by(method: Callable[[Inference, float, int], Estimate], rows: Tensor) -> Estimate:
        return method(inference.take(rows), doubt, draws)

    # Chains are fastest in small batches, and a matrix in large ones.
    methods = (_by_chains, ~even, max(CHAINS, draws)), (_by_messages, even, max(1, draws))
    return in_groups(
        (partial(by, method), rows)
        for method, chosen, copies in methods
        for rows in numbers_of(chosen).split(images_per_search(inference.problem.prior, 3 * copies))
    )


def _by_messages(inference: Inference, doubt: float, draws: int) -> Estimate:
    x, noise, copy, sigma = pass_messages(inference)
    if not draws:
        return Estimate(x, noise, x[:, None][:, :0])
    return Estimate(x, noise, run_chains(inference, SAMPLING, draws, noise, sigma, copy))


def _by_chains(inference: Inference, doubt: float, draws: int) -> Estimate:
    noise = Scout(inference, None, None).noise
    first = torch.full_like(noise, doubt)
    if isinstance(inference.problem.operator, Quantiser):
        plan, assumed = AVERAGING_IN_BINS, noise.clamp(min=SOFTEST_EDGE)
    else:
        plan, assumed = AVERAGING, noise
    x = run_chains(inference, plan, CHAINS, assumed, first).mean(1)
    if not draws:
        return Estimate(x, noise, x[:, None][:, :0])
    return Estimate(x, noise, run_chains(inference, SAMPLING, draws, noise, 2 * first))
