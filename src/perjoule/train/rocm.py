"""What a rank on an AMD GPU needs beyond ROCm's torch: its model's name, and settings for MIOpen."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from perjoule.core.accelerators import amd_name
from perjoule.core.ranks import Rank
from perjoule.energy.limits import own_gpu


def gpu_name(torch_name: str, compute_units: int, uuid: str | None, rank: Rank) -> str:
    """The GPU's model, from amdsmi where that knows it. torch often calls an Instinct `AMD Radeon Graphics`."""
    gpu = own_gpu(uuid, rank.local)
    return amd_name(gpu.model if gpu and "Instinct" in gpu.model else torch_name, compute_units)


def configure_miopen(hip_version: str, uuid: str | None, rank: Rank) -> None:
    """Set the variables that the user has not. torch and MIOpen read them at the first convolution."""
    # Without it, torch copies channels-last tensors to the other layout for every convolution.
    os.environ.setdefault("PYTORCH_MIOPEN_SUGGEST_NHWC", "1")
    # By default all ranks write to the same SQLite files, and wait for each other's locks or fail on them.
    folder = _private_folder() / f"{hip_version}-{rank.host}-{uuid}-{rank.local}"
    for variable, name in (("MIOPEN_USER_DB_PATH", "db"), ("MIOPEN_CUSTOM_CACHE_DIR", "kernels")):
        if not os.environ.get(variable):
            (folder / name).mkdir(parents=True, exist_ok=True)
            os.environ[variable] = str(folder / name)


def _private_folder() -> Path:
    """A folder on the node's own disk that later runs find again. It holds code, so it must be this user's alone."""
    folder = Path(tempfile.gettempdir(), f"perjoule-miopen-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid == os.getuid() and not status.st_mode & 0o077:
        return folder
    return Path(tempfile.mkdtemp(prefix="perjoule-miopen-"))
