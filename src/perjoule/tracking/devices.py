"""The devices that a user's program is measured on."""

from __future__ import annotations

import platform
import re
from pathlib import Path
from typing import Any

from perjoule.core.accelerators import system_of
from perjoule.core.platforms import CPU
from perjoule.energy.collector import Collector
from perjoule.energy.limits import Gpu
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


def measure_on(recorder: Recorder, gpus: list[Gpu], window: str, extent: Extent | None = None) -> Collector:
    """Records `gpus` as this rank's devices, and starts the sampler on them."""
    recorder.record.update(device=device_facts(gpus), accelerators=[f"{gpu.uuid}/{gpu.part}" for gpu in gpus])
    # Not where ENERGY_PATH says: programs that inherit it would share their files.
    base = recorder.folder.path / "power.csv"
    return recorder.start_sampler(base, [gpu.uuid for gpu in gpus] or None, window, extent)
