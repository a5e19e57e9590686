"""Arithmetic that does not depend on the caller's global settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from ganprior.errors import InputError

# Others lack float64, as `mps` does, or have never been tried. `meta` only follows shapes.
DEVICE_TYPES = "cpu", "cuda", "meta"


@contextmanager
def true_float32() -> Iterator[None]:
    """With no autocast, TF32 or bfloat16 products. TF32's ten bits would cost `gaussian` 30 dB."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        for device_type in "cpu", "cuda":
            stack.enter_context(torch.autocast(device_type, enabled=False))
        # The older flags first, since users' code cannot read them while they and the newer differ.
        with suppress(RuntimeError):
            if backends.cudnn.allow_tf32:
                stack.callback(setattr, backends.cudnn, "allow_tf32", True)
                backends.cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            if backends.cuda.matmul.allow_tf32:
                stack.callback(
                    torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
                )
                torch.set_float32_matmul_precision("highest")
        on_cpu = backends.mkldnn.matmul, backends.mkldnn.conv
        for operation in backends.cuda.matmul, backends.cudnn.conv, *on_cpu:
            if (precision := operation.fp32_precision) not in ("none", "ieee"):
                stack.callback(_restore, operation, precision)
                operation.fp32_precision = "ieee"
        yield


def _restore(operation: Any, precision: str) -> None:
    operation.fp32_precision = "none"  # If it only inherited its precision, it goes on doing so.
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


def require_supported(device: torch.device) -> None:
    if device.type not in DEVICE_TYPES:
        raise InputError(f"the device must be cpu or cuda, not {device.type}")
