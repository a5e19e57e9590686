"""What `auto` gives when the prior cannot be trusted: total variation, with λ cross-validated."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ganprior.objectives.sparsity import TotalVariation
from ganprior.operators.operator import Operator
from ganprior.problem import Problem
from ganprior.runtime.rows import flat
from ganprior.runtime.seeds import stream
from ganprior.solvers.sparse import Sparse

LAMBDAS = 0.01, 0.04, 0.15, 0.5
HELD_OUT = 1 / 8
CLEARLY = 2.5


@dataclass(frozen=True, eq=False)
class Partial(Operator):
    """Only the `kept` measurements of another operator."""

    whole: Operator
    kept: Tensor

    by_row = ("whole",)

    def __call__(self, x: Tensor) -> Tensor:
        return self.whole.smooth(x) * self.kept


def cross_validated_tv(problem: Problem) -> Tensor:
    """`tv`'s images, each at the λ that best predicts measurements that were held out."""
    tv, lambdas = Sparse(TotalVariation()), problem.lam.new_tensor(LAMBDAS)
    draws = torch.rand(problem.y.shape[1:], generator=stream("held out", problem.seed))
    kept = (draws > HELD_OUT).to(lambdas.device)
    training = replace(problem, y=problem.y * kept, operator=Partial(problem.operator, kept))
    errors = []
    for lam in lambdas:
        x = tv(replace(training, lam=lam.expand(len(problem)))).x
        errors.append(flat((problem.y - problem.operator.smooth(x)) * ~kept).square())
    # A larger λ must clearly win: its benefit is to remove noise, and there may be none.
    gains = errors[0] - torch.stack(errors)
    clear = gains.sum(2) * (gains.sum(2) > CLEARLY * gains.norm(dim=2))
    return tv(replace(problem, lam=lambdas[clear.argmax(0)])).x
