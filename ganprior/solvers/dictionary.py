"""Sparse coding in a dictionary of patches that is learned from training images (Mairal 2009)."""

import math
import warnings
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv_transpose2d

from ganprior.errors import InputError
from ganprior.objectives.sparsity import BASES
from ganprior.problem import Problem
from ganprior.runtime.rows import as_tensor
from ganprior.runtime.seeds import stream
from ganprior.search.sparsest import sparsest
from ganprior.solution import Solution
from ganprior.solvers.brightness import with_level_brightness
from ganprior.solvers.requirements import NotApplicable
from ganprior.solvers.solver import conclude

PATCH_SIDE = 8
STRIDE = 4
PATCHES = 20_000
DICTIONARY_STEPS = 400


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


@dataclass(frozen=True, eq=False)
class Dictionary:
    """x = Da, a sum of half-overlapping patches, for the a that minimises ‖y − TDa‖² + λ‖a‖₁."""

    atoms: Tensor | None = None

    def __call__(self, problem: Problem) -> Solution:
        if self.atoms is None:
            raise NotApplicable("this solver needs atoms=, from learn_dictionary")
        channels = problem.prior.image_shape[0]
        atoms = as_tensor(self.atoms).to(problem.lam)
        if atoms.shape[1:] != (channels, PATCH_SIDE, PATCH_SIDE):
            raise NotApplicable(
                f"this solver needs atoms (K, {channels}, 8, 8), not {tuple(atoms.shape)}"
            )
        return with_level_brightness(problem, partial(self._solve, atoms))

    def _solve(self, atoms: Tensor, problem: Problem) -> Solution:
        sides = problem.prior.image_shape[1:]
        coded = _Coded(**vars(problem), atoms=atoms)
        shape = len(atoms), *(math.ceil(side / STRIDE) + 1 for side in sides)
        minimum = sparsest(coded, BASES["pixels"], 4, shape)(problem.y)
        return conclude(problem, coded.image(minimum.point), None, minimum)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Coded(Problem):
    """The same problem, with the codes as its unknown."""

    atoms: Tensor

    def image(self, codes: Tensor) -> Tensor:
        height, width = self.prior.image_shape[1:]
        return conv_transpose2d(codes, self.atoms, None, STRIDE, STRIDE)[..., :height, :width]

    def residual(self, x: Tensor) -> Tensor:
        return super().residual(self.image(x))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.image(x))

    def adjoint(self, r: Tensor) -> Tensor:
        x = super().adjoint(r)
        whole = torch.nn.functional.pad(x, (0, -x.shape[3] % STRIDE, 0, -x.shape[2] % STRIDE))
        return conv2d(whole, self.atoms, None, STRIDE, STRIDE)
