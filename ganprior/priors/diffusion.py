"""A diffusion model of the diffusers library, as a denoiser."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ganprior.errors import InputError, first_line
from ganprior.priors.prior import Prior
from ganprior.runtime.rows import by_row

WEIGHTS = "diffusion_pytorch_model.safetensors"
# Nothing else is downloaded: no pickle, and no code.
FILES = (
    *("model_index.json", "config.json", "scheduler_config.json", WEIGHTS),
    *("unet/config.json", "scheduler/scheduler_config.json", f"unet/{WEIGHTS}"),
)
PREDICTIONS = "epsilon", "v_prediction", "sample"


class DiffusionDenoiser(nn.Module):
    """D(x, σ) = x − σ·ε(√ᾱ·x, t), at the time t whose √((1 − ᾱ)/ᾱ) is σ (Ho, Jain and Abbeel 2020).

    That is on the model's range, [−1, 1]. Between two steps, t is interpolated in log σ.

    Args:
        network: A `UNet2DModel`.
        alphas: ᾱ at each of its steps.
        prediction: What it gives, as one of `PREDICTIONS`.
    """

    log_sigmas: Tensor

    def __init__(self, network: Any, alphas: Tensor, prediction: str = "epsilon") -> None:
        super().__init__()
        self.network, self.prediction, side = network, prediction, network.config.sample_size
        size = (side, side) if isinstance(side, int) else side
        self.image_shape = network.config.in_channels, *size
        self.register_buffer("log_sigmas", -alphas.double().logit(1e-12).float() / 2)

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        x, time, sigma = 2 * noisy - 1, self._time(2 * sigma), by_row(2 * sigma, noisy)
        scale = (1 + sigma.square()).rsqrt()
        # Further channels are a learned variance.
        output = self.network(scale * x, time).sample[:, : x.shape[1]]
        if self.prediction == "epsilon":
            output = x - sigma * output
        elif self.prediction == "v_prediction":
            output = scale * (scale * x - sigma * output)
        return (output + 1) / 2

    def _time(self, sigma: Tensor) -> Tensor:
        known, wanted = self.log_sigmas, sigma.log()
        below = (torch.searchsorted(known, wanted) - 1).clamp(0, len(known) - 2)
        time = below + ((wanted - known[below]) / (known[below + 1] - known[below])).clamp(0, 1)
        return time.round().long() if self.network.config.time_embedding_type == "learned" else time


def load_diffusion(name: str) -> Prior:
    """From a folder, or a model on Hugging Face, as `owner/model` or `owner/model@revision`."""
    try:
        from diffusers import DDPMScheduler, UNet2DModel
    except ImportError as error:
        raise InputError(f"hf:{name} needs an extra: pip install 'ganprior[diffusers]'") from error
    try:
        folder = _download(name)
        unet, schedule = _layout(folder)
        scheduler: Any = DDPMScheduler.from_config(schedule)
        if (prediction := scheduler.config.prediction_type) not in PREDICTIONS:
            raise ValueError(f"it predicts {prediction}, not one of {', '.join(PREDICTIONS)}")
        network = UNet2DModel.from_pretrained(
            unet, use_safetensors=True, local_files_only=True, low_cpu_mem_usage=False
        )
        denoiser = DiffusionDenoiser(network, scheduler.alphas_cumprod, prediction)
    except Exception as error:  # The errors of the hub, HTTP and safetensors share no other base.
        raise InputError(f"cannot load hf:{name}: {first_line(error)}") from error
    return Prior(denoiser=denoiser.requires_grad_(False).eval())


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if name.startswith((".", "~")) or folder.is_absolute():
        raise ValueError("there is no such folder")
    model, _, revision = name.partition("@")
    # The cache comes first, so that a compute node with no network does not wait for one.
    for weights in WEIGHTS, f"unet/{WEIGHTS}":
        path = try_to_load_from_cache(model, weights, revision=revision or None)
        if isinstance(path, str):
            with suppress(ValueError):  # Another program may have cached the U-Net alone.
                _layout(folder := Path(path.removesuffix(str(Path(weights)))))
                return folder
    return Path(snapshot_download(model, revision=revision or None, allow_patterns=list(FILES)))


def _layout(folder: Path) -> tuple[Path, dict[str, Any]]:
    """The U-Net's folder and the scheduler's settings, for a model that can denoise pixels."""

    def read(*places: str) -> tuple[Path, dict[str, Any]]:
        for path in (folder / place for place in places):
            if path.is_file():
                return path.parent, json.loads(path.read_bytes())
        raise ValueError(f"it has no {places[0]}, as a diffusers pipeline does")

    _, index = read("model_index.json")
    parts = {name for name, entry in index.items() if isinstance(entry, list) and entry[0]}
    unet, config = read("unet/config.json", "config.json")
    conditional = config.get("num_class_embeds") or config.get("class_embed_type")
    if parts != {"unet", "scheduler"} or index["unet"][1] != "UNet2DModel" or conditional:
        raise ValueError("only an unconditional UNet2DModel on pixels is a denoiser")
    _, schedule = read("scheduler/scheduler_config.json", "scheduler_config.json")
    if "beta_schedule" not in schedule:
        raise ValueError("its scheduler has no beta_schedule, as DDPM's and DDIM's have")
    if not (unet / WEIGHTS).is_file():
        raise ValueError(f"it has no {WEIGHTS}, and pickled weights could run code")
    return unet, schedule
