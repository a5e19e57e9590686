import json
import os
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image

import ganprior
from ganprior.priors import Architecture, Prior, fit_gaussian
from ganprior.priors.networks import new_discriminator, new_generator
from lightning_modules.cli.main import main
from lightning_modules.data import MnistData
from lightning_modules.evaluation.metrics import all_metrics


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out the tests marked slow.")


def pytest_collection_modifyitems(config, items):
    def is_slow(item):
        mark, case = item.get_closest_marker("slow"), item.name.removeprefix(item.originalname)
        return mark and not any(word in case for word in mark.kwargs.get("except_for", ()))

    if config.getoption("quick"):
        config.hook.pytest_deselected(items=list(filter(is_slow, items)))
        items[:] = [item for item in items if not is_slow(item)]


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test sees the user's W&B login or cache, and none goes online."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name in "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "GANPRIOR_CACHE":
            patch.setenv(name, str(home))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield


@pytest.fixture(scope="session")
def prior():
    return ganprior.load_prior("mnist-fc")


@pytest.fixture(scope="session")
def faces():
    return ganprior.load_prior("celeba-dcgan")


@pytest.fixture(scope="session")
def digits():
    return MnistData(None, (1, 28, 28)).held_out("validation", 200).images


@pytest.fixture(scope="session")
def colour_prior():
    """Untrained, for small colour images."""
    torch.manual_seed(0)
    architecture = Architecture("dcgan", latent_dim=6, channels=3, size=12, width=4)
    images = torch.rand(80, 1, 12, 12) * torch.rand(80, 3, 1, 1)
    generator = new_generator(architecture)
    torch.optim.swa_utils.update_bn([torch.randn(64, 6)], generator)
    gaussian = fit_gaussian(lambda: [images], rank=5)
    discriminator = new_discriminator(architecture)
    return Prior(generator=generator, discriminator=discriminator, gaussian=gaussian)


@pytest.fixture(scope="session")
def assert_recovered():
    """Every image counts: the worst has a floor in dB, and so has the mean."""

    def check(estimate, truth, worst, mean):
        decibels = np.array(all_metrics(estimate, truth)[0])
        assert decibels.min() > worst and decibels.mean() > mean, decibels.round(1)

    return check


@pytest.fixture
def random():
    return torch.Generator().manual_seed(0)


@pytest.fixture(scope="session")
def mnist_folder(tmp_path_factory, digits):
    """MNIST's files as torchvision lays them out: 5,200 training digits and 9 test digits."""
    raw = tmp_path_factory.mktemp("mnist") / "MNIST" / "raw"
    raw.mkdir(parents=True)
    pixels = (255 * digits[:, 0]).round().byte().numpy()
    for name, images in ("train", np.tile(pixels, (26, 1, 1))), ("t10k", 255 - pixels[:9]):
        for kind, array in ("images-idx3", images), ("labels-idx1", images[:, 0, 0] * 0):
            header = np.array([0x800 + array.ndim, *array.shape], ">i4").tobytes()
            (raw / f"{name}-{kind}-ubyte").write_bytes(header + array.tobytes())
    return raw.parent.parent


@pytest.fixture
def image_folder(tmp_path):
    folder = tmp_path / "images"
    folder.mkdir()
    draws = np.random.default_rng(0).integers(0, 256, (40, 3, 4, 3), dtype=np.uint8)
    for number, pixels in enumerate(draws):
        Image.fromarray(pixels).resize((24, 18)).save(folder / f"{number}.png")
    return folder


@pytest.fixture(scope="session")
def command():
    """Run `ganprior` in this process, or `apart` in its own as several ranks need."""

    def run(*arguments, apart=False):
        words = [str(argument) for argument in arguments]
        if apart:
            module = [sys.executable, "-m", "lightning_modules.cli.main"]
            return subprocess.run([*module, *words], timeout=300).returncode
        return main(words)

    return run


@pytest.fixture(scope="session")
def evaluation_line():
    """The words of a tiny evaluation."""
    return (
        *("evaluate-solvers", "--images", "1", "--problems", "[denoise]", "--solvers", "[map]"),
        *("--wandb.mode", "disabled", "--trainer.accelerator", "cpu"),
    )


@pytest.fixture(scope="session")
def read_wandb():
    """The records of the offline run in a folder, by type."""

    def read(out):
        inspect = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", out / "wandb"]
        records = defaultdict(list)
        for line in subprocess.check_output(inspect, text=True).splitlines():
            record = json.loads(line)
            records[record["type"]].append(record[record["type"]])
        return records

    return read
