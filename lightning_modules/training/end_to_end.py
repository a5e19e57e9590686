"""A network for one problem, as the `end-to-end` solver needs."""

import torch
from jsonargparse import Namespace
from torch import Tensor

from ganprior import Prior, solve
from ganprior.runtime.rows import energy
from ganprior.runtime.seeds import seeded_weights
from ganprior.simulation import Simulation
from ganprior.solvers.linear import EndToEndNetwork
from lightning_modules.data import ImageData
from lightning_modules.trainer import build_trainer
from lightning_modules.training.health import StopOnNaN
from lightning_modules.training.slurm import requeue_on_signal
from lightning_modules.training.unet_module import UNetModule, clipped_error

WIDTH = 24
END_TO_END_STEPS = 4000


class EndToEndModule(UNetModule):
    """Each batch is measured afresh, with new noise, by the operator that the seed fixes."""

    def __init__(self, prior: Prior, simulation: Simulation, seed: int) -> None:
        super().__init__("loss/end_to_end")
        self.prior, self.simulation, self.seed = prior, simulation, seed
        self.model = new_network(prior, seed)

    def loss(self, x: Tensor, number: int) -> Tensor:
        ids = [f"training {number} {row}" for row in range(len(x))]
        with torch.no_grad():
            y, operator = self.simulation(x, ids, self.seed)
            inputs = solve(y, operator, self.prior, "gaussian").x
        return energy(clipped_error(self.model(inputs), x)).mean()


def new_network(prior: Prior, seed: int = 0) -> EndToEndNetwork:
    """As wide as the prior's denoiser."""
    with seeded_weights("end-to-end", seed):
        return EndToEndNetwork(prior.fixed_shape, getattr(prior.denoiser, "width", WIDTH))


def train_end_to_end(
    prior: Prior,
    simulation: Simulation,
    data: ImageData,
    steps: int = END_TO_END_STEPS,
    seed: int = 0,
    accelerator: str = "auto",
) -> EndToEndNetwork:
    """On one device. The matrix is the one that `simulate` draws with this `seed`."""
    module, device = EndToEndModule(prior, simulation, seed), prior.device
    trainer = build_trainer(
        Namespace(accelerator=accelerator, precision="auto"),
        [StopOnNaN()],
        title="End-to-end",
        max_steps=steps,
        check_val_every_n_epoch=None,
    )
    with requeue_on_signal():
        trainer.fit(module, data)
    prior.to(device)
    return module.model.requires_grad_(False).eval()
