"""The prior file: safetensors, whose header names each part and says how to build it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ganprior.architecture import Architecture
from ganprior.errors import InputError, first_line, unknown_name
from ganprior.files.atomic import write_atomically
from ganprior.priors.denoiser import Denoiser, LocalDenoiser
from ganprior.priors.gaussian import Gaussian
from ganprior.priors.migration import upgraded
from ganprior.priors.networks import new_discriminator, new_encoder, new_generator
from ganprior.priors.prior import PARTS, Prior, Product
from ganprior.priors.sharpener import Sharpener
from ganprior.priors.stationary import Stationary
from ganprior.runtime.seeds import seeded_weights
from ganprior.tuning import Tuning

FORMAT, FORMAT_VERSION = "ganprior", 4
# Rounded to float16: the largest tensors, and those whose rounding matters least.
HALVED = "gaussian.factors", "denoiser.", "sharpener."

# For each kind of part: its entry in the header, and the parts before it → its untrained network.
# A new kind needs only a line here and in `_entry`; the format stays as it is.
KINDS: dict[str, Callable[[dict[str, Any], dict[str, Any]], nn.Module]] = {
    "generator": lambda entry, _: new_generator(Architecture(**entry["architecture"])),
    "discriminator": lambda entry, _: new_discriminator(Architecture(**entry["architecture"])),
    "encoder": lambda entry, _: new_encoder(Architecture(**entry["architecture"])),
    "gaussian": lambda _, parts: parts["gaussian"],
    "wiener-unet": lambda entry, parts: Denoiser(parts["gaussian"], entry["width"]),
    "stationary": lambda *_: Stationary(),
    "local-unet": lambda entry, _: LocalDenoiser(entry["width"]),
    "sharpening-unet": lambda entry, _: Sharpener(entry["width"], entry["shape"]),
}


def bundled_priors() -> dict[str, Path]:
    folder = Path(str(files("ganprior_checkpoints")))
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}


def save_prior(prior: Prior, path: str | Path) -> None:
    """Write any set of the parts that `train-generator` makes, with the prior's tuning."""
    parts = {name: _entry(name, prior) for name in PARTS if getattr(prior, name) is not None}
    tensors = {name: _stored(name, tensor) for name, tensor in prior.state_dict().items()}
    header = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "parts": json.dumps(parts),
        "tuning": json.dumps(asdict(prior.tuning)),
        "info": json.dumps(prior.info),
        "sha256": _checksum(tensors),
    }
    write_atomically(Path(path), save(tensors, header))


@torch.inference_mode(False)  # Solvers differentiate through these weights.
def read_prior(source: str | Path) -> Prior:
    """Load a bundled prior by its name, or a prior file by its path, onto the CPU."""
    path = locate_prior(source)
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            version = _version(path, header)
            # Copies, or the prior would map the file, and die when that is overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != _checksum(tensors):
            raise ValueError("its weights do not match their checksum")
        header = upgraded(header, tensors) if version < 4 else header
        entries = json.loads(header["parts"])
        for name, entry in entries.items():
            if name not in PARTS or entry["kind"] not in KINDS:
                raise _too_new(path, f"a {name} of the kind {entry['kind']}")
        return _assemble(entries, header, tensors)
    except _Refused:
        raise
    except (
        AttributeError,
        KeyError,
        RuntimeError,
        SafetensorError,
        TypeError,
        ValueError,
    ) as error:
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


class _Refused(InputError):
    """The file is sound, but not one that this release can use."""


def _too_new(path: Path, feature: str) -> InputError:
    return _Refused(f"{path} has {feature}, which this release cannot read; upgrade ganprior")


def _version(path: Path, header: dict[str, str]) -> int:
    if header.get("format") != FORMAT:
        raise _Refused(f"{path} holds tensors, but it is not a ganprior prior file")
    if (version := int(header["format_version"])) > FORMAT_VERSION:
        raise _too_new(path, f"the newer format version {version}")
    return version


def _stored(name: str, tensor: Tensor) -> Tensor:
    """In float16 if it is one of the `HALVED`, or if that loses nothing."""
    tensor = tensor.cpu().contiguous()
    is_exact = tensor.is_floating_point() and torch.equal(tensor.half().to(tensor.dtype), tensor)
    return tensor.half() if is_exact or name.startswith(HALVED) else tensor


def _entry(name: str, prior: Prior) -> dict[str, Any]:
    part = getattr(prior, name)
    if isinstance(part, Gaussian):
        return {"kind": "gaussian"}
    if isinstance(part, Denoiser) and part.gaussian is prior.gaussian:
        return {"kind": "wiener-unet", "width": part.width}
    if isinstance(part, Stationary):
        return {"kind": "stationary"}
    if isinstance(part, LocalDenoiser):
        return {"kind": "local-unet", "width": part.width}
    if isinstance(part, Sharpener):
        return {"kind": "sharpening-unet", "width": part.width, "shape": part.shape}
    if hasattr(part, "architecture") and not isinstance(prior, Product):
        return {"kind": name, "architecture": asdict(part.architecture)}
    raise InputError(
        f"this {name} cannot be saved, since a file has no code: it holds only parts from "
        "train-generator, and a denoiser only with its own Gaussian model"
    )


def _assemble(entries: dict[str, Any], header: dict[str, str], tensors: dict[str, Tensor]) -> Prior:
    parts: dict[str, Any] = {}
    if "gaussian.factors" in tensors:  # It is its tensors, and other parts are built on it.
        parts["gaussian"] = Gaussian(*(tensors[f"gaussian.{name}"] for name in Gaussian.TENSORS))
    with seeded_weights("replaced by the file's"), _OnlyStoredShapes(tensors):
        for name, entry in entries.items():
            parts[name] = KINDS[entry["kind"]](entry, parts).requires_grad_(False).eval()
    curvature = tensors.get("inverse_curvature")
    prior = Prior(
        **parts,
        inverse_curvature=None if curvature is None else curvature.float(),
        tuning=Tuning.from_dict(json.loads(header["tuning"])),
        info=json.loads(header["info"]),
    )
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
