"""Which of its attention kernels torch picks. That differs between versions, and so does their speed."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

UNFUSED = "math"  # it holds every score, which does not fit for long sequences
_NAMES = {0: UNFUSED, 1: "flash", 2: "efficient", 3: "cudnn"}  # at::SDPBackend


class Sizes(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    length: int
    head_width: int


def kernel(sizes: Sizes, dtype: torch.dtype, device: torch.device, dropout: float, masked: bool = False) -> str:
    """The name of the one that scaled_dot_product_attention runs in training: causal, or else with masked keys."""
    batch, heads, kv_heads, length, width = sizes
    row = torch.empty(width, dtype=dtype, device=device, requires_grad=True)  # only the shapes matter
    query, key = row.expand(batch, heads, length, width), row.expand(batch, kv_heads, length, width)
    mask = torch.empty(batch, 1, 1, length, dtype=dtype, device=device) if masked else None
    grouped: dict[str, Any] = {"enable_gqa": True} if heads != kv_heads else {}  # torch 2.0 has no such word
    return _NAMES.get(torch._fused_sdp_choice(query, key, key, mask, dropout, not masked, **grouped), "other")
