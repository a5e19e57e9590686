import sys

import pytest
import torch

from ganprior import InputError, load_prior
from lightning_modules.evaluation.sources import Sources
from lightning_modules.training import stages

CODE = """
import torch
from torch import nn
import ganprior

def generator(slope=1):
    network = nn.Sequential(nn.Linear(3, 192), nn.Unflatten(1, (3, 8, 8)))
    images = torch.rand(8, 3, 8, 8)
    return ganprior.Wrapped(lambda z: (slope * network(z)).sigmoid(), 3, images=images)

def other():
    return generator(2)
"""


@pytest.fixture(autouse=True)
def laboratory(tmp_path, monkeypatch):
    """The user's module is in the working folder."""
    (tmp_path / "outside_lab.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("outside_lab", None)


def test_restore_takes_a_function(command, image_folder, tmp_path):
    line = "restore", image_folder / "0.png", "--problem", "denoise", "--solver", "csgm"
    assert command(*line, "--prior", "outside_lab:generator", "--out", "out") == 0
    assert (tmp_path / "out" / "0.png").exists()


def test_a_change_of_code_alone_makes_stored_scores_stale(tmp_path):
    sys.path.append(str(tmp_path))
    names = "generator", "generator", "other"
    first, again, other = (Sources().weights(load_prior(f"outside_lab:{name}")) for name in names)
    assert first == again != other


def test_the_other_parts_are_fitted_around_a_generator(
    command, evaluation_line, image_folder, monkeypatch, capsys
):
    monkeypatch.setattr(stages, "measure_tuning", lambda prior, _: prior.tuning)

    def train(function, steps):
        return command(
            *("train-generator", "--generator", function, "--out", "run"),
            *("--dataset", "folder", "--data_dir", image_folder, "--architecture.width", 8),
            *("--denoiser.width", 2, "--denoiser.batch_size", 4, "--batch_size", 4),
            *("--wandb.mode", "disabled", "--trainer.accelerator", "cpu"),
            *("--trainer.max_steps", steps),
        )

    name = "outside_lab:generator+run/prior.safetensors"
    assert train("outside_lab:generator", 2) == 0
    assert name in "".join(capsys.readouterr())
    assert train("outside_lab:generator", 3) == 0
    prior, z = load_prior(name), torch.ones(1, 3)
    assert torch.equal(prior(z), load_prior("outside_lab:generator")(z))
    assert prior.info["encoder_steps"] == 3 and prior.info["tuned"]
    assert prior.encoder and prior.denoiser and prior.inverse_curvature.shape == (3, 3)
    assert command(*evaluation_line, "--prior", name, "--data_dir", image_folder, "--out", "e") == 0

    assert train("outside_lab:other", 4) == 1
    assert "fitted to another generator" in capsys.readouterr().err
    del sys.modules["outside_lab"]
    with pytest.raises(InputError, match="name both, as outside_lab:generator"):
        load_prior("run/prior.safetensors")
    assert "outside_lab" not in sys.modules
