"""Distances in the features of pretrained networks, which are downloaded on first use.

Both networks are a few lines over their published weights. That spares the `perceptual` extra
two large libraries, and VGG's 124 million weights that LPIPS never reads.
"""

import pickletools
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from ganprior.errors import InputError, first_line
from ganprior.runtime.precision import true_float32

VGG, DINO = "timm/vgg16.tv_in1k", "facebook/dinov2-small"
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The convolutions of each block, by their index in torchvision's VGG-16.
VGG_BLOCKS = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)
# Four poolings leave one pixel of this.
VGG_LEAST_SIDE = 16
# From DINOv2-small's config. 224 is the side at which it was mostly trained.
DINO_LAYERS, DINO_HEADS, DINO_PATCH, DINO_SIDE = 12, 6, 14, 224
# VGG's first activations of this many pixels take 64 MB.
PIXELS_A_PASS = 512**2


@torch.no_grad()
def lpips(estimate: Tensor, truth: Tensor) -> Tensor:
    """Σₗ mean ‖√wₗ ⊙ (φ̂ₗ(x) − φ̂ₗ(x₀))‖², over VGG-16's unit features (Zhang et al. 2018).

    Lower is better. Images that are not RGB get the mean over their channels, each taken as grey.
    """
    size = max(1, PIXELS_A_PASS // (2 * truth[0, 0].numel()))
    with true_float32():
        parts = zip(estimate.split(size), truth.split(size), strict=True)
        return torch.cat([vgg_distance(*part) for part in parts])


def vgg_distance(estimate: Tensor, truth: Tensor) -> Tensor:
    """`lpips` in one pass, and with its gradient."""
    linear, total = _linear_weights(truth.device), truth.new_zeros((), dtype=torch.float32)
    blocks = zip(vgg_features(estimate), vgg_features(truth), strict=True)
    for number, (first, second) in enumerate(blocks):
        squares = (first - second).square().mean((2, 3))
        total = total + (squares * linear[f"lin{number}.model.1.weight"].flatten()).sum(1)
    return total.view(len(truth), -1).mean(1)


def vgg_features(images: Tensor) -> Iterator[Tensor]:
    """The output of each of VGG-16's blocks, with unit length at each place."""
    weights = _weights(VGG, "features.", images.device)
    x = _as_rgb(images).contiguous(memory_format=torch.channels_last)
    if (side := min(images.shape[2:])) < VGG_LEAST_SIDE:
        x = functional.interpolate(x, scale_factor=-(-VGG_LEAST_SIDE // side))
    for number, block in enumerate(VGG_BLOCKS):
        x = functional.max_pool2d(x, 2) if number else x
        for index in block:
            x = functional.conv2d(x, *_layer(weights, f"features.{index}"), padding=1).relu_()
        yield functional.normalize(x.float(), dim=1)


@torch.no_grad()
def dino_features(images: Tensor) -> Tensor:
    """DINOv2's class token (Oquab et al. 2024), (B, 384), of images resized to 224 × 224.

    Images that are not RGB get the mean over their channels, each taken as grey.
    """
    weights = _weights(DINO, "", images.device)
    with true_float32():
        parts = _as_rgb(images).split(PIXELS_A_PASS // DINO_SIDE**2)
        tokens = torch.cat([_class_token(part, weights) for part in parts])
    return tokens.unflatten(0, (len(images), -1)).mean(1)


def dino_distance(estimate: Tensor, truth: Tensor) -> Tensor:
    """The Euclidean distance between their `dino_features`. Nothing here is trained on it."""
    return (dino_features(estimate) - dino_features(truth)).norm(dim=1)


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2(Σ₁Σ₂)^½) for two sets of features, (N, D) (Heusel et al. 2017).

    With Σ = RᵀR, the root's trace is the nuclear norm of R₁R₂ᵀ, which is exact even if N < D.
    The distance falls as N grows, so compare only figures with the same N.
    """
    if min(len(first), len(second)) < 2:
        raise InputError("a Fréchet distance needs at least two images on each side")
    sets = first.cpu().double(), second.cpu().double()
    a, b = (torch.linalg.qr((x - x.mean(0)) / (len(x) - 1) ** 0.5, "r").R for x in sets)
    shift = sets[0].mean(0) - sets[1].mean(0)
    spread = a.square().sum() + b.square().sum() - 2 * torch.linalg.matrix_norm(a @ b.T, "nuc")
    return float(shift.square().sum() + spread)


def _class_token(images: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
    def linear(x: Tensor, name: str) -> Tensor:
        return functional.linear(x, *_layer(weights, name))

    def norm(x: Tensor, name: str) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *_layer(weights, name), eps=1e-6)

    x = functional.interpolate(images, (DINO_SIDE, DINO_SIDE), mode="bicubic", antialias=True)
    projection = _layer(weights, "embeddings.patch_embeddings.projection")
    x = functional.conv2d(x, *projection, stride=DINO_PATCH)
    # The stored positions are those of a larger square, after the class token's.
    positions = weights["embeddings.position_embeddings"]
    square = positions[:, 1:].mT.unflatten(2, (round(positions.shape[1] ** 0.5), -1))
    x = x + functional.interpolate(square, x.shape[2:], mode="bicubic")
    first = weights["embeddings.cls_token"] + positions[:, :1]
    x = torch.cat([first.expand(len(x), -1, -1), x.flatten(2).mT], 1)
    for layer in (f"encoder.layer.{number}" for number in range(DINO_LAYERS)):
        normed = norm(x, f"{layer}.norm1")
        query, key, value = (
            linear(normed, f"{layer}.attention.attention.{part}")
            .unflatten(2, (DINO_HEADS, -1))
            .transpose(1, 2)
            for part in ("query", "key", "value")
        )
        attended = functional.scaled_dot_product_attention(query, key, value)
        attended = linear(attended.transpose(1, 2).flatten(2), f"{layer}.attention.output.dense")
        x = x + weights[f"{layer}.layer_scale1.lambda1"] * attended
        hidden = functional.gelu(linear(norm(x, f"{layer}.norm2"), f"{layer}.mlp.fc1"))
        x = x + weights[f"{layer}.layer_scale2.lambda1"] * linear(hidden, f"{layer}.mlp.fc2")
    return norm(x[:, 0], "layernorm")


def _as_rgb(x: Tensor) -> Tensor:
    """From [0, 1] to the scale on which both networks were trained."""
    x = x.float() if x.shape[1] == 3 else x.float().flatten(0, 1)[:, None]
    mean, deviation = x.new_tensor([IMAGENET_MEAN, IMAGENET_DEVIATION])[..., None, None]
    return (x - mean) / deviation


def _layer(weights: Mapping[str, Tensor], name: str) -> tuple[Tensor, Tensor]:
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


@cache
@torch.inference_mode(False)
def _linear_weights(device: torch.device) -> dict[str, Tensor]:
    """LPIPS's wₗ, version 0.1, which torchmetrics ships.

    Its format is too old for `weights_only`, so the pickles are only read through, never run. The
    fourth names each tensor and then its storage, and the fifth gives the storages' order.
    """
    with (files("torchmetrics") / "functional/image/lpips_models/vgg.pth").open("rb") as file:
        *_, index, order = (
            [word for _, word, _ in pickletools.genops(file) if isinstance(word, str)]
            for _ in range(5)
        )
        storages = {}
        for key in order:
            count = int.from_bytes(file.read(8), "little")
            storages[key] = torch.frombuffer(bytearray(file.read(4 * count)), dtype=torch.float32)
    names = (word for word in index if word.endswith(".weight"))
    weights = (storages[word].view(1, -1, 1, 1).to(device) for word in index if word in storages)
    return dict(zip(names, weights, strict=True))


@cache
@torch.inference_mode(False)  # Training differentiates through them.
def _weights(model: str, prefix: str, device: torch.device) -> dict[str, Tensor]:
    """Those of a model on Hugging Face whose names start with `prefix`."""
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError as error:
        raise InputError(f"{model} needs an extra: pip install 'ganprior[perceptual]'") from error
    try:
        # The cache comes first, so that a compute node with no network does not wait for one.
        path = try_to_load_from_cache(model, "model.safetensors")
        path = path if isinstance(path, str) else hf_hub_download(model, "model.safetensors")
        with safe_open(path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            return {name: file.get_tensor(name).to(device) for name in names}
    except Exception as error:  # The errors of the hub, HTTP and safetensors share no other base.
        raise InputError(f"cannot load {model} from Hugging Face: {first_line(error)}") from error
