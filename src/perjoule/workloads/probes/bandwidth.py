"""Bandwidths, in GB/s of 10^9 bytes. Buffers hold small whole numbers, so every result is exact, and is checked."""

from __future__ import annotations

import hashlib
import time
from typing import Any, Callable

import torch
from torch import Tensor, distributed

from perjoule.recording.collectives import all_gather
from perjoule.workloads.probes.bench import Bench

_ROW = 2**18  # float32 values in a MiB
_REPEATS = 8  # of a copy between two waits for the device


def pattern(mib: int, seed: int, device: torch.device) -> Tensor:
    """Returns a buffer that is the same on every rank. Its rows differ, so that data at the wrong address shows."""
    row = torch.randint(1, 1024, (_ROW,), generator=torch.Generator().manual_seed(seed)).float().to(device)
    return row + torch.arange(mib, dtype=torch.float32, device=device)[:, None]


def _rate(
    size_bytes: float, trial: Callable[[], float], seconds: float, agreed: Callable[[bool], bool] = bool
) -> float:
    """Repeats `trial`, which returns its seconds, and returns the GB/s.

    The first is a warm-up, in which NCCL connects.
    """
    trial()
    until = time.monotonic() + seconds
    times = [trial()]
    while agreed(time.monotonic() < until):
        times.append(trial())
    return size_bytes * len(times) / sum(times) / 1e9


def _differing(actual: Tensor, expected: Tensor) -> int:
    return 0 if torch.equal(actual, expected) else int((actual != expected).sum())


def _copying(bench: Bench, copy: Callable[[], object], out: Tensor, expected: Tensor, what: str) -> Callable[[], float]:
    def trial() -> float:
        out.zero_()
        seconds = bench.seconds(copy, _REPEATS) / _REPEATS
        bench.require(_differing(out, expected), out.numel(), what)
        return seconds

    return trial


def memory(bench: Bench, values: Tensor, seconds: float) -> float:
    """Measures STREAM's triad, which reads two buffers and writes a third."""
    doubled, out = 2 * values, torch.empty_like(values)
    trial = _copying(bench, lambda: torch.add(values, doubled, alpha=3, out=out), out, 7 * values, "a sum in memory")
    return _rate(3 * 4 * values.numel(), trial, seconds)


def host_to_device(bench: Bench, values: Tensor, pinned: Tensor, seconds: float) -> float:
    out = torch.empty_like(values)
    trial = _copying(bench, lambda: out.copy_(pinned, non_blocking=True), out, values, "a copy from the host")
    return _rate(4 * values.numel(), trial, seconds)


def ranks_by_node(host: str) -> list[list[int]]:
    nodes: dict[float, list[int]] = {}
    mark = int.from_bytes(hashlib.sha256(host.encode()).digest()[:6], "big")  # a float64 holds it exactly
    for rank, (theirs,) in enumerate(all_gather([mark])):
        nodes.setdefault(theirs, []).append(rank)
    return list(nodes.values())


def rails(nodes: list[list[int]]) -> list[list[int]]:
    """Groups with one rank of each node. Ranks that only some nodes have are in none."""
    return [list(rail) for rail in zip(*nodes)]


def all_reduce(bench: Bench, values: Tensor, seconds: float, group: Any, own_node: bool) -> float:
    """Returns the bus bandwidth of nccl-tests: bytes / seconds x 2(n - 1)/n.

    Within a node, every rank of the group calls this. Across nodes every rank of the job does, and all groups work at
    the same time, since they may share links.
    """
    voters = group if own_node else None
    count, small = distributed.get_world_size(group), values % 251 + 1  # the sum stays exact for 20,000 ranks
    what = "an all-reduce within the node" if own_node else "an all-reduce across nodes"
    weights = [rank % 3 + 1 for rank in range(count)]
    own, expected, out = weights[distributed.get_rank(group)], sum(weights) * small, torch.empty_like(small)

    def agreed(vote: bool) -> bool:
        votes = torch.tensor([vote], dtype=torch.float32, device=bench.device)
        distributed.all_reduce(votes, group=voters)
        return votes.item() == distributed.get_world_size(voters)

    def trial() -> float:
        torch.mul(small, own, out=out)
        agreed(True)  # all begin together, so that nobody times another's check
        took = bench.seconds(lambda: distributed.all_reduce(out, group=group))
        bench.require(_differing(out, expected), out.numel(), what, own_node)
        return took

    return _rate(4 * values.numel() * 2 * (count - 1) / count, trial, seconds, agreed)
