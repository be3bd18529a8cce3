"""Matrix products in 8 bits, through torchao. Weights, gradients and all else stay in 16 or 32 bits."""

from __future__ import annotations

import torch
from torch import nn

from perjoule.core.errors import RunFailure
from perjoule.train import fast_paths
from perjoule.train.devices import is_gpu

_ADA = (8, 9)
_AMD = ("gfx942", "gfx950", "gfx1200", "gfx1201")


def convert_to_fp8(module: nn.Module, device: torch.device) -> None:
    """Every linear layer in it, with one scale for each tensor. The command line keeps CPUs, which emulate it, out."""
    if is_gpu(device):
        _check_gpu(device)
    try:
        from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    except ImportError as error:
        remedy = "Run `pip install '.[fp8]'` in the checkout, or build the image."
        raise RunFailure(f"fp8 needs torchao where the job runs ({error}). {remedy}") from None
    convert_to_float8_training(module, config=Float8LinearConfig(emulate=not is_gpu(device)))
    fast_paths.turn_on("fp8")


def _check_gpu(device: torch.device) -> None:
    gpu = torch.cuda.get_device_properties(device)
    if not (gpu.gcnArchName.startswith(_AMD) if torch.version.hip else (gpu.major, gpu.minor) >= _ADA):
        raise RunFailure(f"{gpu.name} has no fp8 products. Use precision bf16, or a newer GPU.")
