import csv

import pytest
import torch
from skimage import data

import ganprior
from ganprior.priors import Product
from ganprior.simulation import PROBLEMS
from lightning_modules.evaluation.learned import UNTRAINED
from lightning_modules.evaluation.metrics import psnr

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("solver", UNTRAINED)
def test_a_gpu_solves_as_well_as_the_cpu(solver, prior, digits):
    on_gpu = ganprior.load_prior("mnist-fc").cuda()
    needed = {"phase-pgd": "phase-retrieval", "harmonic": "inpaint", "zero-filled": "mri"}
    needed |= {"hio": "fourier-phase-retrieval", "fbp": "ct"}
    y, operator = ganprior.simulate(needed.get(solver, "sensing"), digits[:32])
    brief = {"dps": {"steps": 100}, "iagan": {"adaptation_steps": 30}}.get(solver, {})
    found = operator.aligned(
        ganprior.solve(y, operator, on_gpu, solver, **brief).x, digits[:32].cuda()
    )
    expected = operator.aligned(ganprior.solve(y, operator, prior, solver, **brief).x, digits[:32])
    assert found.is_cuda
    assert (psnr(found.cpu(), digits[:32]) - psnr(expected, digits[:32])).mean().abs() < 0.5


@pytest.mark.parametrize("problem", PROBLEMS)
def test_every_problem_is_solved_on_a_gpu(problem, random):
    prior = ganprior.load_prior("celeba-dcgan").cuda()
    prior = Product(prior, prior) if "separate" in problem else prior
    x = prior(torch.randn(2, prior.latent_dim, generator=random).cuda())
    assert "diverged" not in ganprior.solve(*ganprior.simulate(problem, x), prior).status


@pytest.mark.parametrize("precision", ["auto", "16-mixed"])
def test_both_commands_run_on_a_gpu(precision, command, mnist_folder, tmp_path):
    common = "--data_dir", mnist_folder, "--trainer.accelerator", "cuda", "--wandb.mode", "disabled"
    training = (
        "--config",
        "mnist-dcgan",
        "--trainer.max_steps",
        50,
        "--trainer.precision",
        precision,
    )
    assert command("train-generator", *training, *common, "--out", tmp_path / "t") == 0
    prior = "--prior", tmp_path / "t/prior.safetensors"
    assert command("evaluate-solvers", *prior, *common, "--images", 3, "--out", tmp_path / "e") == 0
    with (tmp_path / "e/results.csv").open() as file:
        assert "diverged" not in {row["status"] for row in csv.DictReader(file)}


@pytest.mark.parametrize("problem", ["denoise", "deblur", "inpaint", "super-resolve", "dejpeg"])
def test_a_photograph_is_restored_on_a_gpu_as_on_the_cpu(problem):
    x = torch.tensor(data.astronaut()[60:124, 180:276]).permute(2, 0, 1)[None] / 255
    y, operator = ganprior.simulate(problem, x)
    found = ganprior.solve(y, operator, ganprior.load_prior("photo").cuda()).x
    expected = ganprior.solve(y, operator, ganprior.load_prior("photo")).x
    assert (psnr(found.cpu(), x) - psnr(expected, x)).abs() < 0.5
