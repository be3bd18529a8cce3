"""The devices that another program is measured on: a user's, or a server."""

from __future__ import annotations

import platform
import re
from pathlib import Path
from typing import Any

from perjoule.core.accelerators import system_of, systems
from perjoule.core.errors import RunFailure
from perjoule.core.platforms import CPU
from perjoule.core.ranks import Rank
from perjoule.core.spec import Spec
from perjoule.energy.collector import Collector
from perjoule.energy.limits import Gpu, visible_gpus
from perjoule.energy.recording import Extent
from perjoule.recording.recorder import Recorder


def system_name(gpus: list[Gpu]) -> str:
    return (system_of(gpus[0].model) or gpus[0].model) if gpus else CPU.noun


def device_facts(gpus: list[Gpu]) -> dict[str, Any]:
    if gpus:
        name = " + ".join(sorted({gpu.model for gpu in gpus}))
        return {"name": name, "uuid": gpus[0].uuid if len(gpus) == 1 else None}
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {"name": model[1] if model else platform.machine()}


def task_gpus(spec: Spec, rank: Rank, tasks: int, count: int | None) -> list[Gpu]:
    """Returns this task's share of the node's first `count` GPUs, or of all.

    A row never bears the name of a device that it did not run on.
    """
    if not spec.platform.accelerator and not spec.measures_gpus:
        return []
    gpus = visible_gpus()[:count]
    if spec.platform.accelerator and (not gpus or (spec.system in systems() and spec.system != system_name(gpus))):
        seen = gpus[0].model if gpus else "no GPU"
        raise RunFailure(
            f"the run asked for {spec.system or 'a GPU'} and found {seen} on {rank.host}. "
            "Check the tag, the queue and gres, or use the tag CPU."
        )
    bound = len(gpus) < max(tasks, count or 0)  # Slurm shows each task only its own
    return gpus if bound else gpus[rank.local :: tasks]


def measure_on(
    recorder: Recorder, gpus: list[Gpu], window: str, extent: Extent | None = None, process: int | None = None
) -> Collector:
    """Records `gpus` as this rank's devices, and starts the sampler on them."""
    recorder.record.update(device=device_facts(gpus), accelerators=[f"{gpu.uuid}/{gpu.part}" for gpu in gpus])
    # Not where ENERGY_PATH says: programs that inherit it would share their files.
    base = recorder.folder.path / "power.csv"
    return recorder.start_sampler(base, [gpu.uuid for gpu in gpus] or None, window, extent, process)
