"""The prior file: safetensors, with the format version and the architecture in its header."""

import hashlib
import json
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ganprior.architecture import Architecture
from ganprior.errors import InputError, first_line, unknown_name
from ganprior.files.atomic import write_atomically
from ganprior.priors.denoiser import Denoiser
from ganprior.priors.gaussian import Gaussian
from ganprior.priors.networks import new_discriminator, new_encoder, new_generator
from ganprior.priors.prior import Prior
from ganprior.runtime.seeds import seeded_weights

FORMAT = "ganprior"
FORMAT_VERSION = 3
# The largest tensors, and those whose rounding matters least.
HALVED = "gaussian.factors", "denoiser."


def bundled_priors() -> dict[str, Path]:
    folder = Path(str(files("ganprior_checkpoints")))
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}


def save_prior(prior: Prior, path: str | Path) -> None:
    if prior.architecture is None:
        raise InputError("only a prior from train-generator can be saved, since a file has no code")
    tensors = {name: tensor.cpu().contiguous() for name, tensor in prior.state_dict().items()}
    tensors |= {name: tensor.half() for name, tensor in tensors.items() if name.startswith(HALVED)}
    header = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "architecture": json.dumps(asdict(prior.architecture)),
        "info": json.dumps(prior.info),
        "sha256": _checksum(tensors),
    }
    write_atomically(Path(path), save(tensors, header))


@torch.inference_mode(False)  # Solvers differentiate through these weights.
def load_prior(source: str | Path) -> Prior:
    """Load a bundled prior by its name, or a prior file by its path, onto the CPU."""
    path = locate_prior(source)
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            _check_format(path, header)
            # Copies, or the prior would map the file, and die when that is overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != _checksum(tensors):
            raise ValueError("its weights do not match their checksum")
        return _assemble(header, tensors)
    except InputError:
        raise
    except (SafetensorError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged or not a prior file: {first_line(error)}") from error


def locate_prior(source: str | Path) -> Path:
    bundled = bundled_priors()
    path = bundled.get(source, Path(source)) if isinstance(source, str) else source
    if path.is_file():
        return path
    if path.is_dir():
        raise InputError(f"{path} is a folder; name the prior file, such as prior.safetensors")
    if path.suffix or path.parent != Path():
        raise InputError(f"the prior file {path} does not exist")
    raise unknown_name("prior", str(source), bundled)


def _check_format(path: Path, header: dict[str, str]) -> None:
    if header.get("format") != FORMAT:
        raise InputError(f"{path} holds tensors, but it is not a ganprior prior file")
    if (version := int(header["format_version"])) > FORMAT_VERSION:
        raise InputError(
            f"{path} has the newer format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade ganprior"
        )


def _assemble(header: dict[str, str], tensors: dict[str, Tensor]) -> Prior:
    architecture = Architecture(**json.loads(header["architecture"]))
    if tensors["gaussian.mean"].shape != architecture.image_shape:
        raise ValueError("its header and its tensors give different image shapes")
    with seeded_weights("replaced by the file's"), _OnlyStoredShapes(tensors):
        networks = new_generator(architecture), new_discriminator(architecture)
        encoder = (
            new_encoder(architecture) if any(n.startswith("encoder.") for n in tensors) else None
        )
        stem = tensors.get("denoiser.network.stem.weight")
        denoiser = None if stem is None else Denoiser(architecture.image_shape, len(stem))
    gaussian = Gaussian(*(tensors[f"gaussian.{part}"] for part in ("mean", "factors", "spectrum")))
    info, curvature = json.loads(header["info"]), tensors.get("inverse_curvature")
    prior = Prior(architecture, *networks, gaussian, info, encoder, denoiser, curvature)
    prior.load_state_dict(tensors)
    return prior


class _OnlyStoredShapes(TorchFunctionMode):
    """Stops a network's constructor before it allocates a weight that the file does not hold.

    Building on the meta device first would do the same, but takes a second to import SymPy.
    """

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.shapes = {tensor.shape for tensor in tensors.values()}

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        allocates = function in (torch.empty, torch.ones, torch.randn, torch.zeros)
        if allocates and (shape := torch.empty(*args, device="meta").shape) not in self.shapes:
            raise ValueError(f"its header calls for a weight of {tuple(shape)}, which it lacks")
        return function(*args, **kwargs or {})


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
