"""The limits of float32, and whether the hardware has a quicker format."""

import torch
from torch.backends import mkldnn

TINY, EPSILON = torch.finfo(torch.float32).tiny, torch.finfo(torch.float32).eps


def has_bfloat16(device_type: str) -> bool:
    """Natively. Emulated, it is slower than float32."""
    if device_type == "cpu":
        native = torch.cpu.get_capabilities().get("avx512_bf16") and mkldnn.is_available()
        return bool(native and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
