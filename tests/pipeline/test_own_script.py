"""The training modules under a plain Trainer and DataLoader."""

import csv
from pathlib import Path

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

import ganprior
from ganprior.priors import Architecture
from lightning_modules.data import MnistData
from lightning_modules.evaluation.metrics import psnr
from lightning_modules.training.denoiser import DenoiserModule
from lightning_modules.training.encoder import EncoderModule
from lightning_modules.training.gan import GanModule
from lightning_modules.training.local_denoiser import LocalDenoiserModule

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
SMALL = Architecture(latent_dim=4, width=8)


def trainer(**arguments):
    quiet = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"
    return Trainer(accelerator="cpu", **dict.fromkeys(quiet, False) | arguments)


def fitted(module, loader, **arguments):
    trainer(**{"max_epochs": 1} | arguments).fit(module, loader)
    return module


def test_bytes_floats_and_labelled_batches_train_alike(digits):
    pixels = (255 * digits[:16]).round().byte()
    datasets = pixels, TensorDataset(pixels / 255, torch.zeros(16)), [{"image": x} for x in pixels]
    first, *others = (fitted(GanModule(SMALL), DataLoader(each, 8)) for each in datasets)
    for other in others:
        torch.testing.assert_close(other.state_dict(), first.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: 2 * x - 1, "span -1 to 1"),
        (lambda x: x[..., :20], r"shape \(1, 28, 20\)"),
        (lambda x: x[:, 0], "a batch must be images"),
    ],
)
def test_unsuitable_images_are_explained(spoil, message, digits):
    with pytest.raises(ganprior.InputError, match=message):
        fitted(GanModule(SMALL), DataLoader(spoil(digits), 8))


def test_accumulated_batches_give_the_gradients_of_one_large_batch(digits):
    """Dropout and batch normalisation depend on the batch, so they are held still."""
    gradients = []
    for size, count in (16, 1), (4, 4):
        module = GanModule(SMALL, {"learning_rate": 0.05}).eval()
        fitted(module, DataLoader(digits[:16], size), accumulate_grad_batches=count)
        assert module.global_step == 1
        gradients.append([p.grad for p in module.parameters() if p.requires_grad])
    torch.testing.assert_close(*gradients)


def test_an_accumulated_step_is_logged_once(digits, tmp_path):
    logger = CSVLogger(tmp_path)
    how = {"accumulate_grad_batches": 2, "log_every_n_steps": 1, "logger": logger}
    fitted(GanModule(SMALL), DataLoader(digits[:12], 2), **how)
    rows = csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines())
    assert [row["step"] for row in rows] == ["0", "1", "2"]


def test_gradients_are_clipped_by_value_and_a_short_last_group_counts(digits):
    how = {"gradient_clip_val": 1e-4, "gradient_clip_algorithm": "value"}
    module = fitted(GanModule(SMALL), DataLoader(digits[:12], 4), accumulate_grad_batches=2, **how)
    assert module.global_step == 2
    for network in module.generator, module.discriminator:
        assert max(p.grad.abs().max() for p in network.parameters()) == pytest.approx(1e-4)


def test_validation_gives_the_mean_over_images_whatever_the_batches(digits):
    module, images = GanModule(SMALL), digits[:5]
    (scores,) = trainer().validate(module, DataLoader(images, 4), verbose=False)
    nearest = ganprior.project(images, module.prior(), thorough=False).x
    expected = psnr(nearest, images).mean().item()
    assert scores["validation/projection_psnr"] == pytest.approx(expected, abs=1e-3)


def test_a_datamodule_has_epochs_under_a_plain_trainer(mnist_folder):
    data = MnistData(mnist_folder, (1, 28, 28), batch_size=100, validation_images=1)
    assert fitted(GanModule(SMALL), data, max_epochs=2, limit_val_batches=0).global_step == 4


@pytest.mark.parametrize("kind", [GanModule, EncoderModule, DenoiserModule, LocalDenoiserModule])
def test_a_module_loads_from_its_checkpoint(kind, colour_prior, random, tmp_path):
    prior, settings = {"prior": colour_prior}, {"settings": {"width": 2, "patch": 16}}
    needed, stored = {
        GanModule: ({}, {"architecture": colour_prior.architecture}),
        EncoderModule: (prior, {"batch_size": 2}),
        DenoiserModule: (prior, settings),
        LocalDenoiserModule: ({}, settings),
    }[kind]
    side = 16 if kind is LocalDenoiserModule else 12
    loader = DataLoader(torch.rand(8, 3, side, side, generator=random), 4)
    module = fitted(kind(**needed, **stored, seed=3), loader)
    module.trainer.save_checkpoint(tmp_path / "a.ckpt", weights_only=False)
    loaded = kind.load_from_checkpoint(tmp_path / "a.ckpt", weights_only=True, **needed)
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)
    assert loaded.seed == 3
