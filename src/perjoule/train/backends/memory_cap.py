"""--memory-limit, and the peak that it is compared with. A workload's memory model counts the same things.

On a GPU that is what torch's allocator has reserved, without the CUDA context. On a CPU it is the process's
private writable memory: Python, torch, the tensors and the gaps between them, but no mapped file.
"""

from __future__ import annotations

import importlib
import re
import resource
from pathlib import Path

import torch
from torch import distributed

from perjoule.core.accelerators import GIB


def _process_bytes() -> dict[str, int]:
    status = Path("/proc/self/status").read_text(errors="replace")
    return {name: int(kib) * 1024 for name, kib in re.findall(r"^Vm(\w+):\s*(\d+) kB", status, re.MULTILINE)}


def cap_memory(device: torch.device, gib: float) -> None:
    """A rank that needs more gets a true out-of-memory error."""
    limit = int(gib * GIB)
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, limit / total), device)
        return
    if distributed.is_initialized():
        # An import that runs out of memory may crash, or fail with any error at all.
        importlib.import_module("perjoule.train.sharding")
    held = _process_bytes()["Data"]
    if held >= limit:
        raise MemoryError(f"Python and torch alone hold {held / GIB:.2f} GiB, and the limit is {gib:g}")
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (limit if ceiling < 0 else min(limit, ceiling), ceiling))


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    # The kernel keeps a peak of resident memory only. What that has fallen by was given back.
    now = _process_bytes()
    peak = now["Data"] + now.get("HWM", now["RSS"]) - now["RSS"]
    limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
    return peak if limit < 0 else min(peak, limit)
