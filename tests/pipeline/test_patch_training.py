"""`train-generator --config photo`, and the damage that it learns from."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import ganprior
from lightning_modules.evaluation.metrics import psnr
from lightning_modules.training.damage import Draws, _shrinking_weights, is_grey
from lightning_modules.training.local_denoiser import damaged


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Colour and grey photographs of unequal sizes, one of them smaller than a patch."""
    folder = tmp_path_factory.mktemp("photographs")
    for number in range(6):
        crop = data.astronaut()[70 * number :, 50 * number :][: 50 + number, : 70 - number]
        Image.fromarray(crop).save(folder / f"{number}.png")
    Image.fromarray(data.camera()[100:160, 200:250]).save(folder / "grey.png")
    Image.fromarray(data.chelsea()[:9, :30]).save(folder / "small.png")
    return folder


@pytest.fixture(scope="module")
def train(command, folder):
    def run(out, steps, *more):
        return command(
            *("train-generator", "--config", "photo", "--data_dir", folder, "--out", out),
            *("--denoiser.width", 4, "--denoiser.patch", 16, "--denoiser.batch_size", 8),
            *("--denoiser.steps", steps, "--trainer.val_check_interval", 20),
            *("--trainer.accelerator", "cpu", "--wandb.mode", "disabled", *more),
        )

    return run


def test_a_folder_gives_a_prior_for_any_size_that_resumes(train, tmp_path, random, capsys):
    assert train(tmp_path, 20) == train(tmp_path, 60) == 0
    prior = ganprior.load_prior(tmp_path / "prior.safetensors")
    assert prior.image_shape is None
    assert torch.load(tmp_path / "denoiser.ckpt")["global_step"] == 60
    x = torch.tensor(data.chelsea()[100:137, 150:201]).permute(2, 0, 1)[None] / 255
    y = x + 0.2 * torch.randn(x.shape, generator=random)
    assert psnr(ganprior.solve(y, ganprior.operators.Identity(), prior).x, x) > 24
    assert train(tmp_path, 80, "--denoiser.patch", 24) == 1
    assert "denoiser.patch" in capsys.readouterr().err


def test_a_checkpoint_without_schedules_resumes_at_its_steps_rate(train, tmp_path):
    """The folder holds 20 steps, from before checkpoints held schedules and hyperparameters."""
    out = shutil.copytree(Path(__file__).parent / "run-photo", tmp_path / "run")
    monitor = "--trainer.callbacks", "LearningRateMonitor", "--trainer.log_every_n_steps", 1
    assert train(out, 25, *monitor, "--trainer.logger", "true") == 0
    (metrics,) = out.rglob("metrics.csv")
    rates = np.genfromtxt(metrics, delimiter=",", names=True)["lrMuon"]
    # The last fifth of the steps is for white noise, and warms up afresh.
    expected = 0.25 * 0.025 * np.minimum(np.arange(1, 6) / 20, np.arange(5, 0, -1) / 5 / 0.8)
    assert rates[rates > 0] == pytest.approx(expected)
    stored = torch.load(Path(__file__).parent / "run-photo" / "denoiser.ckpt")["state_dict"]
    now, name = torch.load(out / "denoiser.ckpt")["state_dict"], "denoiser.{}.head.weight".format
    assert torch.equal(now[name("mender")], stored[name("network")])
    assert not torch.equal(now[name("network")], stored[name("network")])


@pytest.mark.parametrize("option", [("--denoiser.patch", 3), ("--denoiser.batch_size", 3)])
def test_too_small_a_patch_or_batch_is_refused(option, train, tmp_path, capsys):
    assert train(tmp_path, 1, *option) == 1
    assert option[0][2:] in capsys.readouterr().err


def test_each_row_is_told_its_noise_or_its_kind_of_damage(random):
    x = torch.rand(64, 3, 32, 32, generator=random)
    x[::2] = x[::2, :1]
    y, sigma, damage = damaged(x, random)
    white = sigma > 0
    assert torch.equal(damage.sum(1), (~white).float()) and damage.any(0).all()
    torch.testing.assert_close((y - x)[white].flatten(1).std(1), sigma[white], rtol=0.1, atol=0)
    assert is_grey(y[::2]).all()


@pytest.mark.parametrize("name", ["BOX", "BILINEAR", "BICUBIC", "LANCZOS", "NEAREST"])
def test_training_shrinks_with_each_of_pillows_filters(name, random):
    image = data.camera()[100:148, 200:248].astype(np.float32)
    expected = np.array(Image.fromarray(image).resize((24, 24), Image.Resampling[name]))
    weights = _shrinking_weights(48, 2, Draws(torch.empty(99), random))
    errors = weights @ torch.tensor(image) @ weights.mT - torch.tensor(expected)
    assert errors.abs().flatten(1).amax(1).min() < 1e-2
