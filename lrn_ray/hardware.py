"""Choosing a device and a number format by what the machine can do."""

import torch

from lrn_ray.config import ComputeConfig, Precision
from lrn_ray.errors import InputError


def pick_device(compute: ComputeConfig) -> torch.device:
    if compute.device == "cuda" and not torch.cuda.is_available():
        raise InputError("compute.device is cuda, but PyTorch finds no GPU")
    return torch.device("cuda" if compute.device != "cpu" and torch.cuda.is_available() else "cpu")


def pick_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` is bf16 only where it is native: emulated, it is slower than fp32."""
    if precision == "auto":
        precision = "bf16" if _has_bf16(device) else "fp32"
    return torch.bfloat16 if precision == "bf16" else torch.float32


def prefers_int8(precision: Precision, device: torch.device) -> bool:
    """Whether a frozen model should multiply in int8. x86 processors with bf16 all have fast int8 too."""
    return precision == "auto" and device.type == "cpu" and _has_bf16(device)


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
