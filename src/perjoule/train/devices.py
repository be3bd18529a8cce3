"""Finding a rank's CPU or GPU, and the 16-bit type that it has."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch

from perjoule.core.errors import RunFailure
from perjoule.core.platforms import CUDA, ROCM, Platform
from perjoule.core.ranks import Rank
from perjoule.train import rocm

_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version


class Found(NamedTuple):
    device: torch.device
    precision: str
    facts: dict[str, Any]


def is_gpu(device: torch.device) -> bool:
    """Of any vendor. Otherwise torch's tensors are on the host."""
    return device.type == "cuda"


def gpu_platform() -> Platform:
    """The GPUs that this build of torch is for. It calls either kind `cuda`."""
    return ROCM if torch.version.hip else CUDA


def cpu_has_bf16() -> bool:
    """Without such instructions bf16 is emulated, and slower than fp32."""
    capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    if not re.search("ALL|DEFAULT|BF16|FP16|AMX|AVX10", capped):
        return False
    return bool(re.search(r"\b(avx512_bf16|amx_bf16|bf16)\b", Path("/proc/cpuinfo").read_text()))


def find_cpu() -> Found:
    # More threads than cores makes OpenMP crawl.
    torch.set_num_threads(min(torch.get_num_threads(), len(os.sched_getaffinity(0))))
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    facts = {"name": model[1] if model else platform.machine(), "threads": torch.get_num_threads()}
    return Found(torch.device("cpu"), "bf16" if cpu_has_bf16() else "fp32", facts)


def _driver() -> str | None:
    try:
        import pynvml

        pynvml.nvmlInit()
        version = pynvml.nvmlSystemGetDriverVersion()
        pynvml.nvmlShutdown()
    except Exception:  # no nvidia-ml-py, or no driver
        return None
    return os.fsdecode(version)


def _check_driver(cuda: str, host: str) -> None:
    """torch only warns of a driver that is too old, and then sees no GPU."""
    driver, needed = _driver(), _OLDEST_DRIVER.get(int(cuda.partition(".")[0]), 0)
    if driver and int(driver.partition(".")[0]) < needed:
        raise RunFailure(
            f"torch {torch.__version__} was built for CUDA {cuda}, which needs NVIDIA driver {needed} or newer, "
            f"and {host} has driver {driver}. Update the driver, or use a torch for an older CUDA. For a CUDA 12 "
            "image, set `image_base: nvcr.io/nvidia/pytorch:25.06-py3` in the site file and build the image again."
        )


def find_gpu(rank: Rank, asked: Platform | None = None) -> Found:
    """Without `asked`, of whichever vendor torch was built for."""
    kind = asked or gpu_platform()
    toolkit, version = ("ROCm", torch.version.hip) if kind is ROCM else ("CUDA", torch.version.cuda)
    visible = torch.cuda.device_count() if kind is gpu_platform() and torch.cuda.is_available() else 0
    if not visible:
        if version and kind is CUDA:
            _check_driver(version, rank.host)
        why = "no GPU is visible" if version else f"torch {torch.__version__} was built without {toolkit}"
        raise RunFailure(
            f"the run asked for an {kind.vendor} GPU, and {why} on {rank.host}. Check the queue, gres, driver and "
            "image (`--tag container` builds one), or use the tag CPU."
        )
    # With one GPU bound to each task, every rank's GPU is number 0.
    if 1 < visible <= rank.local:
        raise RunFailure(f"{rank.host} shows {visible} GPUs to more ranks than that. Lower taskspernode.")
    device = torch.device("cuda", rank.local if visible > 1 else 0)
    torch.cuda.set_device(device)
    properties = torch.cuda.get_device_properties(device)
    name, uuid = properties.name, str(properties.uuid) if hasattr(properties, "uuid") else None
    if kind is ROCM:
        name = rocm.gpu_name(name, properties.multi_processor_count, uuid, rank)
        rocm.configure_miopen(str(version), uuid, rank)
    facts = {"name": name, "uuid": uuid, "memory_bytes": properties.total_memory, kind.name: version}
    return Found(device, "bf16" if properties.major >= 8 else "fp16", facts)
