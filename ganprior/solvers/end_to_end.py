"""A network trained for one operator, in place of a search."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ganprior.priors.unet import UNet
from ganprior.problem import Problem
from ganprior.runtime.batching import in_passes
from ganprior.solution import Solution
from ganprior.solvers.gaussian import GaussianPosterior
from ganprior.solvers.requirements import NotApplicable
from ganprior.solvers.solver import conclude_at

NOISE_VARIANCE = 1e-4


class EndToEndNetwork(nn.Module):
    """The denoiser's U-Net, from a problem's best linear estimate to its image."""

    def __init__(self, image_shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.image_shape = image_shape
        self.network = UNet(image_shape[0], image_shape, width)

    @staticmethod
    def inputs(problem: Problem) -> Tensor:
        return GaussianPosterior()(
            replace(problem, lam=torch.full_like(problem.lam, NOISE_VARIANCE))
        ).x

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + self.network(4 * inputs - 2, inputs.new_zeros(len(inputs))).float() / 4


@dataclass(frozen=True, eq=False)
class EndToEnd:
    """One pass through a network. Nothing checks that it was trained for this operator."""

    network: EndToEndNetwork | None = None

    def __call__(self, problem: Problem) -> Solution:
        if (network := self.network) is None:
            raise NotApplicable("this solver needs network=, from train_end_to_end")
        if network.image_shape != problem.prior.image_shape:
            raise NotApplicable(f"the network is for images of shape {network.image_shape}")
        inputs, network = network.inputs(problem), network.to(problem.prior.device)
        (x,) = in_passes(lambda rows: (network(inputs[rows]),), len(inputs), problem.prior)
        return conclude_at(problem, x)
