"""Sparse coding in a dictionary of patches that is learned from training images."""

import math
import warnings
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv_transpose2d, pad

from ganprior.errors import InputError, NotApplicable
from ganprior.objectives.sparsity import BASES
from ganprior.operators import Operator
from ganprior.priors import Prior
from ganprior.problem import Problem
from ganprior.runtime.rows import as_tensor
from ganprior.runtime.seeds import stream
from ganprior.solution import Solution
from ganprior.solvers.convex import Convex
from ganprior.solvers.levelling import level_brightness
from ganprior.solvers.solver import conclude

# The usual patch of the literature, with each overlapping half of its neighbour.
PATCH_SIDE, STRIDE = 8, 4
# Over a hundred patches an atom, each seen about twice.
PATCHES, DICTIONARY_STEPS = 20_000, 400


def learn_dictionary(
    images: Tensor, atoms: int = 128, steps: int = DICTIONARY_STEPS, seed: int = 0
) -> Tensor:
    """`atoms` patches of unit length, (atoms, C, 8, 8), from images on [0, 1], (N, C, H, W)."""
    from sklearn.decomposition import MiniBatchDictionaryLearning
    from sklearn.exceptions import ConvergenceWarning

    images = as_tensor(images).detach().float().cpu()
    if images.ndim != 4 or min(images.shape[2:]) < PATCH_SIDE:
        raise InputError(f"images must be (N, C, H, W), from 8 × 8, not {tuple(images.shape)}")
    windows = images.permute(0, 2, 3, 1).unfold(1, PATCH_SIDE, 1).unfold(2, PATCH_SIDE, 1)
    draws = stream("patches", seed)
    patches = windows[*(torch.randint(n, (PATCHES,), generator=draws) for n in windows.shape[:3])]
    learner = MiniBatchDictionaryLearning(
        atoms, alpha=0.3, batch_size=128, fit_algorithm="cd", random_state=seed % 2**32
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for _ in range(steps):
            learner.partial_fit(
                patches[torch.randint(PATCHES, (128,), generator=draws)].flatten(1).numpy()
            )
    learned = torch.nn.functional.normalize(torch.tensor(learner.components_).float())
    return learned.view(-1, *patches.shape[1:])


@dataclass(frozen=True, kw_only=True)
class Dictionary(Convex):
    """x = Da, for the codes a that minimise ‖y − TDa‖² + λ‖a‖₁ (Mairal et al. 2009).

    Args:
        atoms: From `learn_dictionary`. Da is a sum of them, as half-overlapping patches.
    """

    accuracy: float = 4.0
    atoms: Tensor | None = None

    def run(self, problem: Problem, prior: Prior) -> Solution:
        if self.atoms is None:
            raise NotApplicable("this solver needs atoms=, from learn_dictionary")
        atoms, (channels, *sides) = as_tensor(self.atoms).to(problem.lam), problem.shape
        if atoms.shape[1:] != (channels, PATCH_SIDE, PATCH_SIDE):
            raise NotApplicable(
                f"this solver needs atoms (K, {channels}, 8, 8), not {tuple(atoms.shape)}"
            )
        levelled = level_brightness(problem)
        coded = _Synthesis(levelled.operator, atoms, problem.shape)
        shape = len(atoms), *(math.ceil(side / STRIDE) + 1 for side in sides)
        codes = replace(levelled, operator=coded, shape=shape)
        minimum, method = self.minimiser(codes, BASES["pixels"])
        found = minimum(codes.y, atoms.new_zeros(len(problem), *shape))
        return conclude(problem, coded.image(found.point), method, found)


@dataclass(frozen=True, eq=False)
class _Synthesis(Operator):
    """TD: another operator, on the image that some codes make."""

    inner: Operator
    atoms: Tensor
    shape: tuple[int, ...]

    by_row = ("inner",)

    def image(self, codes: Tensor) -> Tensor:
        _, height, width = self.shape
        return conv_transpose2d(codes, self.atoms, None, STRIDE, STRIDE)[..., :height, :width]

    def __call__(self, x: Tensor) -> Tensor:
        return self.inner.smooth(self.image(x))

    def adjoint(self, y: Tensor, image_shape: object) -> Tensor:
        x = self.inner.adjoint(y, self.shape)
        whole = pad(x, (0, -x.shape[3] % STRIDE, 0, -x.shape[2] % STRIDE))
        return conv2d(whole, self.atoms, None, STRIDE, STRIDE)

    def prepared(self, dtype: torch.dtype = torch.float32) -> Operator:
        return replace(self, inner=self.inner.prepared(dtype))
