import json
import sys
from types import ModuleType, SimpleNamespace

import pytest
import torch
from diffusers import DDPMScheduler, UNet2DModel
from skimage.data import astronaut
from torch import nn

from ganprior import InputError, Prior, Wrapped, load_prior, simulate, solve
from ganprior.operators import Identity
from ganprior.priors.diffusion import PREDICTIONS, DiffusionDenoiser
from lightning_modules.evaluation.metrics import psnr


class Styled(nn.Module):
    """As StyleGAN's synthesis: it takes w+, (B, 2, 3), and adds noise unless told not to."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(6, 16)

    def forward(self, w, noise_mode="random"):
        x = self.layer(w.flatten(1) - 5).view(-1, 1, 4, 4)
        return (x + 0.01 * torch.randn_like(x) if noise_mode == "random" else x).sigmoid()


def plain():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 16), nn.Sigmoid(), nn.Unflatten(1, (1, 4, 4)))


def scripted(module):
    """PyTorch has withdrawn `torch.jit.script`, but it still runs such modules."""
    return pytest.importorskip("torch.jit._script").script(module)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("form", [lambda module: module.forward, scripted])
def test_a_function_or_torchscript_is_a_generator(form, random):
    x = plain()(torch.randn(2, 3, generator=random)).detach()
    assert psnr(solve(x, Identity(), Wrapped(form(plain()), 3), "map").x, x).min() > 80


def test_w_plus_gets_the_distribution_of_its_examples(random):
    mixing = torch.tensor([[1.0, 0.5, 0], [0, 0.3, 0], [0, 0.2, 0.1]])
    examples = 5 + torch.randn(500, 3, generator=random) @ mixing
    prior = Wrapped(Styled(), (2, 3), latents=examples, options={"noise_mode": "const"})
    torch.testing.assert_close(prior.latents(torch.zeros(1, 6))[0], examples.mean(0).expand(2, 3))
    root = (prior.latents(torch.eye(6)) - examples.mean(0)).flatten(1)
    torch.testing.assert_close(root.T @ root, torch.block_diag(*[examples.T.cov(correction=0)] * 2))
    x = Styled()(w := examples[:4].view(2, 2, 3), "const").detach()
    assert (prior.latents(solve(x, Identity(), prior, "map").z) - w).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (Styled(), "draws its own noise.*noise_mode"),
        (lambda w: Styled()(w, "const").detach(), "must be differentiable"),
        (lambda w: (Styled()(w, "const"), w), "a tensor alone"),
        (lambda w: Styled()(5 + w - w.mean(0), "const"), "rest of their batch"),
    ],
)
def test_a_generator_that_cannot_be_searched_is_refused(generator, message):
    with pytest.raises(InputError, match=message):
        Wrapped(generator, (2, 3))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "cannot load the prior"),
        ("number", "must return a prior"),
        ("needy", "takes no arguments"),
        ("empty+prior.safetensors", "has no generator"),
    ],
)
def test_a_function_that_gives_no_prior_is_refused(name, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", mine := ModuleType("mine"))
    mine.number, mine.needy, mine.empty = lambda: 1, lambda size: Prior(), Prior
    with pytest.raises(InputError, match=message):
        load_prior(f"mine:{name}")


@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_a_diffusion_model_denoises_as_its_own_scheduler_does(prediction, random):
    def network(x, time):
        return SimpleNamespace(sample=x.sin() + torch.as_tensor(time).view(-1, 1, 1, 1) / 500)

    network.config = SimpleNamespace(sample_size=4, in_channels=1, time_embedding_type="positional")
    scheduler = DDPMScheduler(prediction_type=prediction, clip_sample=False)
    x, alpha = torch.randn(2, 1, 4, 4, generator=random), scheduler.alphas_cumprod[300]
    expected = scheduler.step(network(x, 300).sample, 300, x).pred_original_sample
    denoiser = DiffusionDenoiser(network, scheduler.alphas_cumprod, prediction)
    found = denoiser((x / alpha.sqrt() + 1) / 2, (1 / alpha - 1).sqrt().expand(2) / 2)
    torch.testing.assert_close(2 * found - 1, expected)


def pipeline_in(folder):
    """All its files but the U-Net's. Gives the U-Net and the index."""
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    DDPMScheduler().save_pretrained(folder / "scheduler")
    index = {"unet": ["diffusers", "UNet2DModel"], "scheduler": ["diffusers", "DDPMScheduler"]}
    (folder / "model_index.json").write_text(json.dumps(index))
    return UNet2DModel(8, 1, 1, block_out_channels=[8], norm_num_groups=2, **blocks), index


def test_only_what_the_cache_lacks_is_downloaded(tmp_path, monkeypatch):
    unet, _ = pipeline_in(tmp_path)
    unet.save_pretrained(tmp_path)
    index = (tmp_path / "model_index.json").rename(tmp_path / "not-cached")

    def download(*_, **__):
        return index.rename(tmp_path / "model_index.json").parent  # It fails a second time.

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache", lambda _, name, **__: str(tmp_path / name)
    )
    for _ in range(2):
        assert load_prior("hf:owner/model").image_shape == (1, 8, 8)


def test_a_diffusers_folder_gives_safetensors_only_and_runs_no_code(tmp_path):
    unet, index = pipeline_in(tmp_path)
    unet.save_config(tmp_path / "unet")
    torch.save(unet.state_dict(), tmp_path / "unet" / "diffusion_pytorch_model.bin")
    with pytest.raises(InputError, match="pickled weights"):
        load_prior(f"hf:{tmp_path}")
    unet.save_pretrained(tmp_path / "unet")
    assert load_prior(f"hf:{tmp_path}").image_shape == (1, 8, 8)
    for change in {"unet": ["own_code", "OwnUNet"]}, {"vqvae": ["diffusers", "VQModel"]}:
        (tmp_path / "model_index.json").write_text(json.dumps(index | change))
        with pytest.raises(InputError, match="only an unconditional UNet2DModel"):
            load_prior(f"hf:{tmp_path}")


def test_googles_ddpm_restores_a_photograph():
    try:
        prior = load_prior("hf:google/ddpm-cifar10-32")
    except InputError as reason:
        pytest.skip(str(reason))
    x = nn.functional.avg_pool2d(torch.tensor(astronaut()).permute(2, 0, 1)[None] / 255, 16)
    y, operator = simulate("denoise", x, noise=0.1)
    assert psnr(prior.denoiser(y, torch.tensor([0.1])), x) > 26.5
    assert psnr(solve(y, operator, prior, "dpir", noise_level=0.1, steps=2).x, x) > 26
