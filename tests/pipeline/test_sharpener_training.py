"""The adversarial stage of `train-generator`."""

import shutil
from contextlib import suppress
from itertools import product
from pathlib import Path

import torch

import ganprior
from lightning_modules.evaluation.metrics import psnr
from lightning_modules.training.checkpoint import recorded_settings
from lightning_modules.training.examples import examples


def test_an_example_holds_a_good_estimate_and_the_truth(prior, digits):
    (example,) = examples(prior, [digits[:3]], seed=0)
    mean, *_, truth = example.float().split(1, 1)
    assert torch.allclose(truth, digits[:3], atol=1e-3)
    assert psnr(mean, truth).mean() > 15
    assert not torch.allclose(mean, truth, atol=1e-2)


def test_examples_shrink_by_a_factor_that_divides_both_sides(monkeypatch):
    factors = set()

    def simulate(name, x, factor=None, **_):
        factors.add(factor)
        raise LookupError

    monkeypatch.setattr("lightning_modules.training.examples.simulate", simulate)
    for seed, height in product(range(30), (10, 9)):
        with suppress(LookupError):
            next(examples(ganprior.Prior(), [torch.zeros(1, 3, height, 12)], seed))
    assert factors == {None, 2}


def test_a_finished_run_gains_a_sharpener_and_resumes(command, mnist_folder, digits, tmp_path):
    out = shutil.copytree(Path(__file__).parent / "run-0.3", tmp_path / "run")

    def train(steps, *others, width=4):
        return command(
            *("train-generator", "--config", out / "config.yaml", "--out", out),
            *("--data_dir", mnist_folder, "--wandb.mode", "disabled", "--validation_images", 1),
            *("--sharpener.steps", steps, "--sharpener.width", width, "--sharpener.examples", 2),
            *("--sharpener.perceptual", 0, "--sharpener.batch_size", 2, *others),
        )

    assert train(2) == train(4) == 0
    prior = ganprior.load_prior(out / "prior.safetensors")
    assert prior.info["sharpener_steps"] == torch.load(out / "sharpener.ckpt")["global_step"] == 4
    assert not list(out.glob("examples*"))
    assert prior.sharpener.network.head.weight.any()
    assert train(6, width=8) == 1
    # Another stage runs, and config.yaml still tells of the sharpener that the prior has.
    assert train(0, "--sharpener.adversarial", 7, "--papers.steps", 9) == 0
    recorded = recorded_settings(out)
    assert (recorded["sharpener.steps"], recorded["sharpener.adversarial"]) == (4, 0.1)
