"""Prior files of versions 1 to 3, in the terms of version 4.

They hold one GAN and no tuning. Their releases chose the settings by the size of the images, and
so does this, so that such a file gives the results that it always gave. Each number was chosen on
validation images of the bundled digit or face prior.
"""

import json
from dataclasses import asdict, replace
from typing import Any

from torch import Tensor

from ganprior.tuning import PLAIN_BFGS, Papers, Search, Tuning


def upgraded(header: dict[str, str], tensors: dict[str, Tensor]) -> dict[str, str]:
    """The header, with the `parts` and the `tuning` that it implies."""
    architecture = json.loads(header["architecture"])
    parts: dict[str, Any] = {
        name: {"kind": name, "architecture": architecture}
        for name in ("generator", "discriminator", "encoder")
        if any(tensor.startswith(f"{name}.") for tensor in tensors)
    }
    parts["gaussian"] = {"kind": "gaussian"}
    if (stem := tensors.get("denoiser.network.stem.weight")) is not None:
        parts["denoiser"] = {"kind": "wiener-unet", "width": len(stem)}
    small = architecture["channels"] * architecture["size"] ** 2 <= 32 * 32
    tuning = asdict(DIGITS if small else FACES)
    return header | {"parts": json.dumps(parts), "tuning": json.dumps(tuning)}


_digit = Search(restarts=8, steps=200, survivors=((20, 4), (40, 2), (60, 1)))
_brisk = replace(_digit, interval=5, fallback=replace(_digit, starts="bank"))
_wide = Search(restarts=32, steps=400, survivors=((20, 12), (40, 4), (80, 2)))
DIGITS = Tuning(
    Papers(csgm_lam=0.1, pgd_lam=0.002, steps=1000, learning_rate=0.01, basis="pixels"),
    {
        "fast": _digit,
        "several": replace(
            _brisk, restarts=4, survivors=((20, 2), (30, 1)), tolerance=1e-2, max_step=0.8
        ),
        "single": replace(_brisk, restarts=1, tolerance=2e-2, low_precision=True),
        "wide": _wide,
        "pairs": _wide,
        "thorough": Search(restarts=64, steps=800, survivors=((30, 24), (80, 10), (160, 5))),
    },
    hops=24,
)

_bank = Search(steps=300, starts="bank", tolerance=5e-3, **PLAIN_BFGS)
_face = Search(steps=300, fallback=_bank, low_precision=True)
_hard = Search(steps=500, low_precision=True)
FACES = Tuning(
    Papers(csgm_lam=0.00025, pgd_lam=0.0005, steps=500, learning_rate=0.1, basis="dct"),
    {
        "fast": replace(_face, tolerance=6e-3),
        "several": replace(_face, tolerance=1e-2, interval=5),
        "single": replace(_face, tolerance=1.2e-2, interval=5),
        "wide": replace(
            _hard, restarts=2, survivors=((40, 1),), tolerance=2e-3, preconditioned=False
        ),
        "pairs": replace(_hard, restarts=8, survivors=((10, 4), (20, 2), (40, 1)), tolerance=5e-3),
        "thorough": Search(restarts=4, steps=600, survivors=((30, 2), (80, 1)), tolerance=1e-4),
    },
)
