"""What `restore` reads: the inputs, and each problem's options."""

import logging
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ganprior.errors import InputError, require_positive
from ganprior.files import arrays, images
from ganprior.files.page import to_channels
from ganprior.restoring import damages

LARGEST_KERNEL = 255
MOST_LEVELS = 64

log = logging.getLogger(__name__)


def list_inputs(settings: Namespace) -> list[Path]:
    """Each file once. A folder gives its images, but not the options' files or earlier results."""
    options = {path.resolve() for path in option_files(settings)}
    out, paths, others, results = settings.out.resolve(), [], [], []
    for given in settings.inputs:
        if not given.is_dir():
            paths.append(given)
            continue
        suffixes = arrays.SUFFIXES if settings.matrix else images.SUFFIXES
        found, unread = images.list_files(given, suffixes)
        if given.resolve() in (out, *out.parents):
            earlier = {
                p for p in found + unread if out in p.resolve().parents and images.read_note(p)
            }
            found, unread = ([p for p in group if p not in earlier] for group in (found, unread))
            results += sorted(earlier)
        others += [path for path in unread if path.resolve() not in options]
        paths += [path for path in found if path.resolve() not in options] or [given]
    kind = "not arrays" if settings.matrix else "not images"
    for group, reason in (others, kind), (results, "earlier results"):
        if group:
            log.info(images.passed_over(group, reason))
    return list({path.resolve(): path for path in paths}.values())


def option_files(settings: Namespace) -> list[Path]:
    options = settings.mask, settings.kernel, settings.matrix
    return [arrays.split_name(path)[0] for path in options if path]


def damage_of(
    settings: Namespace, missing: np.ndarray | None
) -> Callable[[Tensor], damages.Damage]:
    """A damaged image → its damage. Images with equal damages can share a batch."""
    require_positive(
        **{n: v for n in ("factor", "levels") if (v := getattr(settings, n)) is not None}
    )
    if settings.problem == "dequantize":
        return lambda y: damages.Dequantize(settings.levels or _levels_in(y))
    builders: dict[str, Callable[[], damages.Damage]] = {
        "inpaint": lambda: damages.Inpaint(torch.as_tensor(missing)),
        "denoise": damages.Denoise,
        "super-resolve": lambda: damages.SuperResolve(settings.factor),
        "deblur": lambda: damages.Deblur(_read_kernel(settings.kernel)),
        "blind-deblur": damages.BlindDeblur,
        "colorize": damages.Colorize,
        "separate": lambda: damages.Separate(settings.weights and tuple(settings.weights)),
    }
    damage = builders[settings.problem]()
    return lambda y: damage


def _read_kernel(path: Path) -> Tensor:
    """Scaled to a sum of one. An even side gets a zero at its end, so its centre is side // 2."""
    if arrays.split_name(path)[0].suffix.lower() in arrays.SUFFIXES:
        kernel = arrays.read_array(path, (2,), LARGEST_KERNEL**2)
    else:
        page = images.read_single_page(path, LARGEST_KERNEL**2)
        taps = to_channels(page.colours.astype(np.float32), 1) * page.opacity
        kernel = torch.from_numpy(taps[..., 0])
    if max(kernel.shape) > LARGEST_KERNEL or not 0 < kernel.sum() < torch.inf:
        raise InputError(
            f"the kernel {path} needs a positive sum, and sides up to {LARGEST_KERNEL}"
        )
    return pad(kernel / kernel.sum(), (0, 1 - kernel.shape[1] % 2, 0, 1 - kernel.shape[0] % 2))


def _levels_in(y: Tensor) -> int:
    """The fewest even levels that the image's values lie on."""
    values = (255 * y.clamp(0, 1)).round().byte().flatten().bincount().nonzero()[:, 0] / 255
    for levels in range(2, MOST_LEVELS + 1):
        steps = values * (levels - 1)
        if (steps - steps.round()).abs().max() <= 1.01 * (levels - 1) / 255:
            return levels
    raise InputError("its values lie on no even levels from black to white; give --levels")
