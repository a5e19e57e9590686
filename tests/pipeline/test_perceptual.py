import csv
import sys

import numpy as np
import pytest
import scipy.linalg
import torch
from torchmetrics.functional.image import lpips as reference
from torchvision.models.vgg import cfgs, make_layers

from ganprior import InputError, load_prior
from ganprior.runtime.seeds import stream
from lightning_modules.data import MnistData
from lightning_modules.evaluation import perceptual
from lightning_modules.evaluation.metrics import find_metrics
from lightning_modules.evaluation.perceptual import dino_features, frechet_distance, lpips
from lightning_modules.training import stages


def weights_or_skip(model, prefix):
    try:
        return perceptual._weights(model, prefix, torch.device("cpu"))
    except InputError as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="module")
def vgg():
    return weights_or_skip(perceptual.VGG, "features.")


@pytest.fixture(scope="module")
def dino():
    return weights_or_skip(perceptual.DINO, "")


def test_lpips_matches_torchmetrics_on_the_same_weights(vgg, random, monkeypatch):
    features = make_layers(cfgs["D"])
    features.load_state_dict({k.removeprefix("features."): v for k, v in vgg.items()})
    monkeypatch.setattr(reference, "_get_tv_model_features", lambda *_: features)
    theirs = reference._LPIPS(pretrained=False, net="vgg")
    theirs.load_state_dict(perceptual._linear_weights(torch.device("cpu")), strict=False)
    truth = torch.rand(3, 3, 32, 40, generator=random).cumsum(-1) / 24
    estimate = truth + 0.1 * torch.rand(truth.shape, generator=random)
    monkeypatch.setattr(perceptual, "PIXELS_A_PASS", 4 * 32 * 40)  # Two passes.
    expected = theirs(estimate, truth, normalize=True).flatten()
    torch.testing.assert_close(lpips(estimate, truth), expected, atol=0, rtol=1e-4)


def test_lpips_takes_grey_complex_and_tiny_images(vgg, random):
    estimate, truth = torch.rand(2, 2, 2, 7, 9, generator=random)
    channels = [lpips(*(x[:, [c] * 3] for x in (estimate, truth))) for c in (0, 1)]
    torch.testing.assert_close(lpips(estimate[:, :1], truth[:, :1]), channels[0])
    torch.testing.assert_close(lpips(estimate, truth), sum(channels) / 2)
    metric = find_metrics(["lpips"])["lpips"]
    assert metric(truth, truth) == [0, 0] and not metric.higher_is_better


def test_dino_features_match_transformers(dino):
    """The figures are `Dinov2Model`'s `pooler_output`, from transformers 5.27."""
    (features,) = dino_features(torch.arange(3 * 224 * 224).view(1, 3, 224, 224) % 251 / 250)
    expected = [0.1805, -1.2509, -1.8649, -0.4088, 2.8057, 1.0396]
    assert features[::64].tolist() == pytest.approx(expected, abs=2e-3)


def test_the_frechet_distance_matches_scipy(random):
    first = torch.randn(40, 6, generator=random)
    second = torch.randn(30, 6, generator=random) @ torch.randn(6, 6, generator=random) + 1
    a, b = (np.cov(x.numpy().T) for x in (first, second))
    shift = (first.mean(0) - second.mean(0)).square().sum().item()
    expected = shift + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
    assert frechet_distance(first, second) == pytest.approx(expected, rel=1e-6)
    # With fewer images than features, a shifted set is still as far as its shift.
    assert frechet_distance(first[:3], first[:3] + 2) == pytest.approx(6 * 2**2)


def test_training_logs_the_distance_of_the_prior_that_it_saves(
    dino, command, mnist_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(stages, "measure_tuning", lambda prior, _: prior.tuning)
    logger = (
        f"{{class_path: lightning.pytorch.loggers.CSVLogger, init_args: {{save_dir: {tmp_path}}}}}"
    )
    words = (
        *("train-generator", "--data_dir", mnist_folder, "--out", tmp_path / "out"),
        *("--architecture.width", 8, "--validation_images", 1, "--covariance_rank", 2),
        *("--encoder_steps", 0, "--denoiser.steps", 0, "--trainer.max_steps", 1),
        *("--trainer.precision", "32", "--trainer.logger", logger, "--frechet_samples", 2),
    )
    assert command(*words) == 0
    rows = csv.DictReader(next(tmp_path.rglob("metrics.csv")).read_text().splitlines())
    (logged,) = filter(None, (row["validation/frechet_distance"] for row in rows))
    prior = load_prior(tmp_path / "out/prior.safetensors")
    samples = prior(torch.randn(2, prior.latent_dim, generator=stream("samples")))
    real = MnistData(mnist_folder, prior.image_shape).held_out("validation", 2).images
    expected = frechet_distance(dino_features(samples), dino_features(real))
    assert float(logged) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("fault", ["no extra", "no network"])
def test_a_missing_model_is_one_line_before_any_solving(
    fault, command, evaluation_line, tmp_path, monkeypatch, capsys
):
    def refuse(*_):
        raise OSError("no route\nto the host")

    monkeypatch.setattr(perceptual, "_weights", perceptual._weights.__wrapped__)
    if fault == "no extra":
        monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    else:
        hub = pytest.importorskip("huggingface_hub")
        monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_: None)
        monkeypatch.setattr(hub, "hf_hub_download", refuse)
    assert command(*evaluation_line, "--metrics", "[lpips]", "--out", tmp_path / "out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert ("ganprior[perceptual]" if fault == "no extra" else "no route") in line
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_large_recipe_trains_its_feature_critic_and_moves_g_by_it(
    vgg, command, image_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(stages, "measure_tuning", lambda prior, _: prior.tuning)

    def weights(out, steps, *more):
        line = [
            *("train-generator", "--config", "celeba-large", "--out", tmp_path / out),
            *("--dataset", "folder", "--data_dir", image_folder, "--wandb.mode", "disabled"),
            *("--architecture.width", 4, "--architecture.size", 16, "--architecture.latent_dim", 4),
            *("--batch_size", 2, "--encoder_steps", 0, "--denoiser.steps", 0),
            *("--sharpener.steps", 0, "--trainer.max_steps", steps, *more),
        ]
        assert command(*line) == 0
        return torch.load(tmp_path / out / "last.ckpt", weights_only=True)["state_dict"]

    first, second = weights("with", 1), weights("with", 2)
    without = weights("without", 1, "--gan.feature_critic", "false")
    head, layer = "feature_critic.heads.0.4.weight", "generator.0.weight"
    assert not torch.equal(first[head], second[head])
    assert not torch.equal(first[layer], without[layer])
