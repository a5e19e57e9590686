import pytest
import torch

from lightning_modules.training.muon import Muon


@pytest.mark.parametrize("shape", [(8, 40), (24, 6)])
def test_steps_match_pytorchs(shape, random):
    start, *gradients = torch.randn(4, 2, *shape, generator=random)

    def moved(kind):
        weights = [each.clone().requires_grad_() for each in start]
        optimiser = kind(weights, lr=0.1, weight_decay=0.3, momentum=0.9)
        for step in gradients:
            weights[0].grad, weights[1].grad = step.clone()
            optimiser.step()
        return torch.stack(weights) - start

    ours, theirs = moved(Muon), moved(torch.optim.Muon)
    assert (ours - theirs).norm() < 0.03 * theirs.norm()  # Theirs rounds to bfloat16.
