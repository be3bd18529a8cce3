"""Sharing numbers among the ranks of a process group. A program that has formed none need not have torch."""

from __future__ import annotations

from typing import Sequence

from perjoule.energy.own_devices import process_group


def all_gather(values: Sequence[float]) -> list[list[float]]:
    """Returns every rank's values, by rank. It waits for them all, so it is not for every step."""
    distributed = process_group()
    if not distributed:
        return [[float(value) for value in values]]
    import torch

    # A user's group may be `nccl`, `cuda:nccl` or `cpu:gloo,cuda:nccl`.
    backends = str(getattr(distributed, "get_backend_config", distributed.get_backend)())
    device = "cuda" if "nccl" in backends and "cpu:" not in backends else "cpu"
    own = torch.tensor(values, dtype=torch.float64, device=device)
    everyone = [torch.empty_like(own) for _ in range(distributed.get_world_size())]
    distributed.all_gather(everyone, own)
    return [row.tolist() for row in everyone]
