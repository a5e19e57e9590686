"""What `restore` reads: the inputs, and each problem's options."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ganprior.errors import InputError, first_line, require_positive
from ganprior.images import image_size, list_images, read_image, read_mask, to_array
from ganprior.restoring import damages
from ganprior.simulation.sensing import LARGEST_MATRIX
from lightning_modules.restoring.outputs import origin_of

LARGEST_KERNEL = 255
MOST_LEVELS = 64


def list_inputs(settings: Namespace) -> list[Path]:
    """Each file once. A folder gives its images, but not the options' files or earlier results."""
    options = {path.resolve() for path in option_files(settings)}
    out, paths = settings.out.resolve(), []
    for given in settings.inputs:
        if not given.is_dir():
            paths.append(given)
            continue
        found = _list_arrays(given) if settings.matrix else list_images(given)
        if given.resolve() in (out, *out.parents):
            found = [
                path for path in found if out not in path.resolve().parents or not origin_of(path)
            ]
        paths += [path for path in found if path.resolve() not in options] or [given]
    return list({path.resolve(): path for path in paths}.values())


def option_files(settings: Namespace) -> list[Path]:
    return [path for path in (settings.mask, settings.kernel, settings.matrix) if path]


def read_array(path: Path, axes: tuple[int, ...], largest: int = LARGEST_MATRIX) -> Tensor:
    """A .npy file of real numbers. Its size is checked before it is read."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (EOFError, OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as a .npy array: {first_line(error)}") from error
    if array.size > largest:
        raise InputError(f"{path} has over {largest:,} entries: {array.shape}")
    if array.ndim not in axes or array.size == 0 or array.dtype.kind not in "biuf":
        wanted = " or ".join(map(str, axes))
        raise InputError(
            f"{path} must hold real numbers on {wanted} axes, not {array.dtype} {array.shape}"
        )
    values = torch.from_numpy(np.array(array, np.float32, order="C"))
    if not values.sum().isfinite():
        raise InputError(f"{path} holds NaN or infinite values")
    return values


def read_pixels(path: Path, channels: int) -> Tensor:
    return torch.tensor(to_array(read_image(path, channels))) / 255


def damage_of(settings: Namespace) -> Callable[[Tensor], damages.Damage]:
    """A damaged image → its damage. Images with equal damages can share a batch."""
    require_positive(
        **{n: v for n in ("factor", "levels") if (v := getattr(settings, n)) is not None}
    )
    if settings.problem == "dequantize":
        return lambda y: damages.Dequantize(settings.levels or _levels_in(y))
    builders: dict[str, Callable[[], damages.Damage]] = {
        "inpaint": lambda: damages.Inpaint(torch.from_numpy(read_mask(settings.mask))),
        "denoise": damages.Denoise,
        "super-resolve": lambda: damages.SuperResolve(settings.factor),
        "deblur": lambda: damages.Deblur(_read_kernel(settings.kernel)),
        "blind-deblur": damages.BlindDeblur,
        "colorize": damages.Colorize,
        "separate": lambda: damages.Separate(settings.weights and tuple(settings.weights)),
    }
    damage = builders[settings.problem]()
    return lambda y: damage


def _list_arrays(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() == ".npy")


def _read_kernel(path: Path) -> Tensor:
    """Scaled to a sum of one. An even side gets a zero at its end, so its centre is side // 2."""
    is_array = path.suffix.lower() == ".npy"
    if not is_array and max(image_size(path)) > LARGEST_KERNEL:
        raise InputError(f"the kernel {path} has a side of over {LARGEST_KERNEL} pixels")
    kernel = read_array(path, (2,), LARGEST_KERNEL**2) if is_array else read_pixels(path, 1)[0]
    if max(kernel.shape) > LARGEST_KERNEL or kernel.sum() <= 0:
        raise InputError(
            f"the kernel {path} needs a positive sum, and sides up to {LARGEST_KERNEL}"
        )
    return pad(kernel / kernel.sum(), (0, 1 - kernel.shape[1] % 2, 0, 1 - kernel.shape[0] % 2))


def _levels_in(y: Tensor) -> int:
    """The fewest even levels that the image's values lie on."""
    values = (255 * y).round().byte().flatten().bincount().nonzero()[:, 0] / 255
    for levels in range(2, MOST_LEVELS + 1):
        steps = values * (levels - 1)
        if (steps - steps.round()).abs().max() <= 1.01 * (levels - 1) / 255:
            return levels
    raise InputError("its values lie on no even levels from black to white; give --levels")
