import numpy as np
import pytest
import torch

from ganprior.priors import Architecture
from ganprior.priors.complex_valued import ComplexBatchNorm, ComplexLinear
from ganprior.priors.networks import new_generator
from lightning_modules.data.phased import with_phase


def test_complex_layers_commute_with_a_rotation(random):
    x, turn = torch.randn(64, 5, dtype=torch.cfloat, generator=random), np.exp(0.7j)
    layers = torch.nn.Sequential(ComplexLinear(5, 3), ComplexBatchNorm(3))
    torch.testing.assert_close(layers(turn * x), turn * layers(x))
    torch.testing.assert_close(layers(x).abs().square().mean(0), torch.ones(3), atol=1e-3, rtol=0)


def test_the_complex_generator_is_the_size_of_the_real_one(random):
    networks = [new_generator(Architecture(kind, 32, 2, 28, 400)) for kind in ("complex", "fc")]
    sizes = [sum(weights.numel() for weights in each.parameters()) for each in networks]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.005)
    parts = 2 * networks[0](9 * torch.randn(8, 32, generator=random)) - 1
    assert parts.shape == (8, 2, 28, 28) and parts.norm(dim=1).max() < 1.0001


def test_the_synthetic_phase_keeps_the_digit_and_follows_its_id(digits):
    parts = 2 * with_phase(digits[:3], ["a", "b", "c"]) - 1
    torch.testing.assert_close(parts.norm(dim=1, keepdim=True), digits[:3])
    torch.testing.assert_close(2 * with_phase(digits[2:3], ["c"]) - 1, parts[2:])
