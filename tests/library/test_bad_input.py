import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ganprior
from ganprior import InputError, solve
from ganprior.operators import Identity, Mask, Matrix

A = Matrix.gaussian(10, 784)
Y = torch.ones(3, 10)
IMAGES = torch.ones(3, 1, 28, 28)

CASES = {
    r"y has shape \(3, 11\), but the operator gives \(B, 10\)": (torch.ones(3, 11), A, {}),
    r"y has shape \(3, 28, 28\)": (IMAGES[:, 0], Identity(), {}),
    "A has 100 columns": (Y, Matrix.gaussian(10, 100), {}),
    "image 1 of y has NaN": (Y * torch.tensor([[1], [torch.nan], [1]]), A, {}),
    "image 0 of y has NaN or infinite": (Y * torch.inf, A, {}),
    "no images": (Y[:0], A, {}),
    "must be floating point": (IMAGES.byte(), Identity(), {}),
    "y is complex": (Y * 1j, A, {}),
    "array of numbers": ("y.npy", A, {}),
    "did you mean csgm": (Y, A, {"solver": "cgsm"}),
    "unknown search 'slow'": (Y, A, {"search": "slow"}),
    "map has no λ": (Y, A, {"solver": "map", "lam": 1.0}),
    "not negative": (Y, A, {"solver": "csgm", "lam": -1.0}),
    r"have shape \(3,\)": (Y, A, {"solver": "csgm", "lam": torch.ones(2)}),
    "wrap a matrix": (Y, A.matrix, {}),
    "does not fit": (IMAGES, Mask(torch.ones(5, 5)), {}),
    "the operator is for 2": (IMAGES, Mask(torch.ones(2, 1, 28, 28)), {}),
    "image 1 of y has no observed": (IMAGES, Mask(IMAGES * torch.eye(3)[0].view(3, 1, 1, 1)), {}),
    "one row for each image": (IMAGES, lambda x: x * IMAGES, {}),
    "each image alone": (IMAGES, lambda x: x - x.mean(0), {}),
    "no random noise": (IMAGES, lambda x: x + torch.randn_like(x), {}),
    "no gradient": (IMAGES, torch.round, {}),
    "has no gradient": (IMAGES, lambda x: (x > 0.5).float(), {}),
    "gradient is NaN": (IMAGES, lambda x: (x * torch.eye(28)) ** 0.45, {}),
    "lam must be an array": (Y, A, {"solver": "csgm", "lam": "0.1"}),
    "fails on images of shape": (Y, lambda x: x @ A.matrix, {}),
}


@pytest.mark.parametrize("message", CASES)
def test_bad_input_gets_one_line_that_names_the_cause(message, prior):
    y, operator, options = CASES[message]
    with pytest.raises(InputError, match=message) as raised:
        solve(y, operator, prior, **options)
    assert "\n" not in str(raised.value)


def test_bad_operators_are_refused_when_made():
    with pytest.raises(InputError, match="only 1"):
        Mask(torch.full((28, 28), 0.5))
    with pytest.raises(InputError, match="NaN"):
        Matrix(torch.full((2, 784), torch.nan))
    with pytest.raises(InputError, match="must be a real"):
        Matrix(torch.ones(784))


IMPORT_EVERY_MODULE = """
import importlib, pkgutil, sys, ganprior
for module in pkgutil.walk_packages(ganprior.__path__, "ganprior."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


def test_the_library_imports_nothing_of_the_pipeline():
    pipeline = {"jsonargparse", "lightning", "lightning_modules", "pytorch_lightning", "wandb"}
    loaded = subprocess.check_output([sys.executable, "-c", IMPORT_EVERY_MODULE], text=True).split()
    assert "ganprior.solvers.auto" in loaded and pipeline.isdisjoint(loaded)
    for path in Path(ganprior.__file__).parent.rglob("*.py"):  # Imports within functions too.
        named = re.findall(r"^\s*(?:from|import) (\w+)", path.read_text("utf-8"), re.MULTILINE)
        assert pipeline.isdisjoint(named), path
