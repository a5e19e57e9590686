"""An evaluation in a user's own script."""

import csv

import numpy as np
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.loggers import CSVLogger
from skimage.metrics import peak_signal_noise_ratio
from torch.utils.data import DataLoader, TensorDataset

import ganprior
from lightning_modules.evaluation.module import EvaluationModule

pytestmark = pytest.mark.filterwarnings("ignore:.*many workers", "ignore:.*LeafSpec")
SOLVERS = ["gaussian", {"name": "csgm", "label": "CSGM v1.0", "lam": 0.1, "steps": 5}]


def trainer(logger=False):
    return Trainer(accelerator="cpu", logger=logger, enable_progress_bar=False)


def test_a_plain_trainer_returns_and_logs_the_means(prior, digits, tmp_path):
    """The last batch is short, so a mean of the batches' means would differ."""
    truth, module = digits[:5], EvaluationModule(prior, [{"name": "sensing", "m": 60}], SOLVERS)
    loader = DataLoader(TensorDataset(truth, torch.arange(5)), batch_size=3)
    (means,) = trainer(CSVLogger(tmp_path, "", "")).test(module, loader, verbose=False)
    y, operator = ganprior.simulate("sensing", truth, ids=list("01234"), m=60)
    for label, solver, options in [
        ("gaussian", "gaussian", {}),
        ("CSGM v1.0", "csgm", {"lam": 0.1, "steps": 5}),
    ]:
        x = ganprior.solve(y, operator, prior, solver, **options).x
        pairs = zip(truth.numpy(), x.numpy(), strict=True)
        expected = np.mean([peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs])
        assert means[f"psnr/sensing m=60/{label}"] == pytest.approx(expected, abs=1e-3)
    with (tmp_path / "metrics.csv").open(encoding="utf-8") as file:
        (logged,) = csv.DictReader(file)
    assert len(means) == 4 and {name: float(logged[name]) for name in means} == means

    as_bytes = DataLoader((255 * truth).round().byte(), batch_size=5)
    assert trainer().validate(module, as_bytes, verbose=False) == [pytest.approx(means, abs=1e-3)]


def test_a_shift_that_magnitudes_hide_is_not_scored(prior, digits):
    module = EvaluationModule(prior, ["fourier-phase-retrieval"], ["hio"], ["psnr"])
    (means,) = trainer().test(module, DataLoader([{"image": digits[0]}]), verbose=False)
    assert min(means.values()) > 56


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.full((1, 1, 28, 28), -1.0), "normalisation"),
        (torch.full((1, 1, 28, 28), 1.1), "normalisation"),
        (torch.ones(1, 3, 28, 28), "prior is"),
    ],
)
def test_unfit_images_are_refused(images, message, prior):
    with pytest.raises(ganprior.InputError, match=message):
        trainer().test(EvaluationModule(prior, solvers=["gaussian"]), DataLoader(images))
