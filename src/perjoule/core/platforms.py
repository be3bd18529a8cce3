"""The kinds of device, by the name that `--device` takes. Outside the back ends, code asks these and not the name."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Iterable


@dataclass(frozen=True)
class Platform:
    name: str
    noun: str  # what one device is called
    vendor: str | None
    backend: str  # in train/backends
    precisions: tuple[str, ...]
    image: str  # its definition in containers/
    sensor: str | None = None  # the energy method that reads and detects its devices; None for the host's CPU
    container_flags: tuple[str, ...] = ()
    power_control: bool = False  # whether a power limit can be set
    # One process drives whole replicas, each a compiled pipeline over several devices. Elsewhere a rank has one device.
    is_ipu: bool = False
    nominal_watts: float | None = None  # of one device, where it has no power limit to read
    host_paths: tuple[str, ...] = ()  # bound into an image where the node has them; the job's shell expands them

    @property
    def accelerator(self) -> bool:
        return self.sensor is not None

    @property
    def unused_group(self) -> str:
        """The parameters that mean nothing here."""
        return "layout" if self.is_ipu else "ipu"


CPU = Platform("cpu", "CPU", None, "pytorch.TorchBackend", ("bf16", "fp32"), "cpu")
CUDA = Platform(
    "cuda",
    "GPU",
    "NVIDIA",
    "pytorch.TorchBackend",
    ("bf16", "fp16", "fp8", "fp32"),
    "nvidia",
    "pynvml",
    ("--nv",),
    True,
)
# Apptainer's --rocm would put the host's libraries over the image's, and a site's apptainer.conf can imply it.
ROCM = replace(
    CUDA,
    name="rocm",
    vendor="AMD",
    image="amd",
    sensor="rocm",
    container_flags=("--no-rocm",),
    host_paths=("/dev/kfd", "/dev/dri"),
)
# 185 W is the thermal design power of a C600 card, which has one such IPU.
IPU = Platform(
    "ipu",
    "IPU",
    "Graphcore",
    "ipu.IpuBackend",
    ("fp16", "fp32"),
    "graphcore",
    "gc",
    is_ipu=True,
    nominal_watts=185,
    host_paths=("$IPUOF_CONFIG_PATH", "/etc/ipuof.conf.d"),
)
PLATFORMS = {platform.name: platform for platform in (CPU, CUDA, ROCM, IPU)}
GPUS = (CUDA, ROCM)


def runs_on(names: Iterable[str]) -> tuple[Platform, ...]:
    """Return the platforms of a workload that names these.

    ROCm's torch calls its device `cuda`, so what is written for that runs on both vendors' GPUs.
    """
    platforms: list[Platform] = []
    for name in names:
        platforms += GPUS if name == CUDA.name else [PLATFORMS[name]]
    return tuple(dict.fromkeys(platforms))
