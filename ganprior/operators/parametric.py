"""Operators with unknown parameters α, which may differ for each image."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ganprior.operators.operator import Function, Operator
from ganprior.runtime.batching import in_passes
from ganprior.runtime.rows import as_tensor, flat

# Against the mean diagonal of the normal equations: the first keeps them solvable in float64, and
# the second holds a constraint to about four digits.
RIDGE, CONSTRAINT_WEIGHT = 1e-9, 1e4
# The set of zeros in a kernel settles within this many changes.
ACTIVE_SET_STEPS = 8


@dataclass(frozen=True, eq=False)
class Parametric(Operator):
    """y = function(x, α), with α searched along with z.

    Args:
        function: (x, α) → y, differentiable in both. α has a row for each row of x.
        guess: α for one image, where the search starts. Scale α so that 0.1 is a small change.
    """

    function: Callable[[Tensor, Tensor], Tensor]
    guess: Tensor

    many_minima = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "guess", as_tensor(self.guess).float())

    def given(self, alpha: Tensor) -> Operator:
        """The known operator for these parameters, (B, ...)."""
        return Function(self.function, alpha)

    def __call__(self, x: Tensor) -> Tensor:
        return self.given(self.guess[None])(x)

    def smooth(self, x: Tensor) -> Tensor:
        return self.given(self.guess[None]).smooth(x)

    def searched(self) -> Tensor:
        """The starting values of the parameters that the search must find, (p,)."""
        return self.guess.flatten()

    def estimate(self, x: Tensor, y: Tensor, searched: Tensor) -> Tensor:
        """α for each row."""
        return searched.reshape(-1, *self.guess.shape)


@dataclass(frozen=True, eq=False)
class LinearParametric(Parametric):
    """y = function(x, α) for a function that is linear in α, which least squares then eliminates.

    This is variable projection (Golub and Pereyra 1973).

    Args:
        invariants: (q, p). These linear functions of α keep the values that they have at `guess`.
        nonnegative: Whether α ≥ 0.
        fast_columns: x → the same as `columns`, where there is a quicker way than p calls.
        shrinkage: Pulls α towards `guess`, by this times ‖r‖². A free α would absorb what the
            generator misses; where it misses nothing, α stays exact.
    """

    invariants: Tensor | None = None
    nonnegative: bool = False
    fast_columns: Callable[[Tensor], Tensor] | None = None
    shrinkage: float = 0.0

    def columns(self, x: Tensor) -> Tensor:
        """T(x, α) for each unit vector α, (B, p, N)."""
        if self.fast_columns:
            return self.fast_columns(x)
        units = torch.eye(self.guess.numel(), device=x.device).view(-1, 1, *self.guess.shape)
        return torch.stack([flat(self.given(unit)(x)) for unit in units], 1)

    def searched(self) -> Tensor:
        return self.guess.new_empty(0)

    def estimate(self, x: Tensor, y: Tensor, searched: Tensor) -> Tensor:
        # At the least-squares optimum, α adds nothing to the gradient. Away from it, it does.
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.shrinkage > 0):
            guess = self.guess.expand(len(x), *self.guess.shape)
            return self.refine(x, y, guess, self.shrinkage)

    def refine(self, x: Tensor, y: Tensor, alpha: Tensor, shrinkage: float) -> Tensor:
        """The least-squares α, pulled towards `alpha`, (B, ...), by `shrinkage` times ‖r‖²."""
        measured = flat(y)
        gram, moments = in_passes(
            lambda rows: self._normal_equations(x[rows], measured[rows]),
            x,
            (self.guess.numel(), measured.shape[1]),
            pad=False,
        )
        centre = flat(alpha).double()
        best = self.fit(gram, moments, centre, ridge=torch.zeros_like(centre[:, :1]))
        if shrinkage:
            explained = best * (2 * moments - (best[:, None] @ gram)[:, 0])
            unexplained = flat(y).double().square().sum(1) - explained.sum(1)
            best = self.fit(gram, moments, centre, ridge=shrinkage * unexplained.relu()[:, None])
        return best.float().view_as(alpha)

    def _normal_equations(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        columns = self.columns(x).double()
        return columns @ columns.mT, (y.double()[:, None] @ columns.mT)[:, 0]

    def fit(self, gram: Tensor, moments: Tensor, centre: Tensor, ridge: Tensor) -> Tensor:
        """From the normal equations, with ridge·‖α − centre‖² added, under the constraints."""
        guess = self.guess.flatten().double()
        size = gram.diagonal(dim1=1, dim2=2).mean(1, keepdim=True) + 1e-30
        ridge = ridge / size + RIDGE
        gram = gram / size[..., None] + torch.diag_embed(ridge.expand_as(moments))
        moments = moments / size + ridge * centre
        if self.invariants is not None:
            invariants = self.invariants.double()
            stiffness = CONSTRAINT_WEIGHT * invariants.T @ invariants
            gram, moments = gram + stiffness, moments + stiffness @ guess
        alpha = torch.linalg.solve_ex(gram, moments).result
        if not self.nonnegative:
            return alpha
        # Newton's method on a steep penalty for negative entries.
        held = torch.zeros_like(alpha, dtype=torch.bool)
        for _ in range(min(ACTIVE_SET_STEPS, len(guess))):
            changed, held = ((alpha < 0) != held).any(1), alpha < 0
            # A GPU would rather solve every row again than wait to learn which ones changed.
            rows = torch.arange(len(alpha), device=alpha.device)
            rows = rows[changed] if alpha.is_cpu else rows
            if len(rows) == 0:
                break
            stiffer = gram[rows] + torch.diag_embed(CONSTRAINT_WEIGHT * held[rows])
            alpha = alpha.index_copy(0, rows, torch.linalg.solve_ex(stiffer, moments[rows]).result)
        return alpha.clamp(min=0)
