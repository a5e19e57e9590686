"""Muon (Jordan et al. 2024): momentum whose steps are orthogonalised.

PyTorch's own always does that in bfloat16, which takes most of a step where it is emulated. The
two keep the same state, so each goes on from the other's checkpoint.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ganprior.runtime.kernels import has_bfloat16

# The authors' polynomial. Five turns bring every singular value near 1.
QUINTIC, TURNS = (3.4445, -4.775, 2.0315), 5


class Muon(torch.optim.Optimizer):
    """For weights that are matrices, with Nesterov's momentum."""

    def __init__(
        self, weights: Iterable[Tensor], lr: float, weight_decay: float, momentum: float
    ) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            trained = [weight for weight in group["params"] if weight.grad is not None]
            for shape in {weight.shape for weight in trained}:
                self._step_together([each for each in trained if each.shape == shape], group)
        return loss

    @torch.no_grad()
    def _step_together(self, weights: list[Any], group: dict[str, Any]) -> None:
        rate, momentum, directions = group["lr"], group["momentum"], []
        for weight in weights:
            average = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
            directions.append(weight.grad.lerp(average.lerp_(weight.grad, 1 - momentum), momentum))
        rows, columns = weights[0].shape
        length = rate * math.sqrt(max(1, rows / columns))
        for weight, step in zip(weights, orthogonalised(torch.stack(directions)), strict=True):
            weight.mul_(1 - rate * group["weight_decay"]).sub_(step, alpha=length)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Nearly UVᵀ for each UΣVᵀ, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = QUINTIC
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    with torch.autocast(x.device.type, torch.bfloat16, has_bfloat16(x.device.type)):
        for _ in range(TURNS):
            gram = x @ x.mT
            x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
