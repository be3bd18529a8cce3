"""What the machine that runs JUBE has."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from perjoule.core.platforms import Platform
from perjoule.energy.channel import Target
from perjoule.energy.sensors import sensor_class
from perjoule.energy.sharing import threads_per_core

_SLURM_CONFIGURATIONS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")


def slurm_is_configured() -> bool:
    """Whether this machine has Slurm, also while its controller is down.

    A login node must not then start training in place.
    """
    if not shutil.which("sbatch"):
        return False
    if os.environ.get("SLURM_CONF") or os.environ.get("SLURM_CONF_SERVER"):
        return True
    if any(Path(path).exists() for path in _SLURM_CONFIGURATIONS):
        return True
    try:
        answer = subprocess.run(["scontrol", "ping"], capture_output=True, text=True, timeout=15)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return "Slurmctld" in answer.stdout


def apptainer() -> str | None:
    """Return Apptainer's program, also under its former name."""
    return shutil.which("apptainer") or shutil.which("singularity")


def cores() -> int:
    return max(1, len(os.sched_getaffinity(0)) // threads_per_core())


def memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def accelerators(platform: Platform) -> list[str]:
    """Return the models of the visible GPUs or IPUs."""
    try:
        channels = sensor_class(str(platform.sensor))(Target("", os.getpid(), 0, None)).channels
    except Exception:  # `perjoule doctor` says why
        return []
    models = []
    for channel in channels:
        facts = channel.facts or {}
        # A card can be several devices, and a Grace module has a second channel, which names no model.
        if channel.scope == platform.noun.lower() or "model" in facts:
            models += [str(facts.get("model"))] * len(channel.owned or [0])
    return models
