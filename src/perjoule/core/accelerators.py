"""Published facts about devices, read from platform/accelerators.json."""

from __future__ import annotations

import functools
import json
import re
from dataclasses import dataclass
from typing import Any, Sequence

from perjoule.core.locations import suite_root

GIB = 2**30


@dataclass(frozen=True)
class System:
    """What a system tag means."""

    device: str
    pattern: str  # matches the names that the driver gives its devices
    memory_gib: float | None = None  # of the smallest variant
    architecture: str = ""  # of its hosts, where the device decides that
    devices_per_node: int = 0  # where no site says, and it is not the usual four
    lacks: Sequence[str] = ()  # precisions that other devices of its platform have

    def has(self, device_name: str) -> bool:
        return bool(re.search(self.pattern, device_name))


@functools.lru_cache(maxsize=None)
def _facts() -> dict[str, Any]:
    return json.loads((suite_root() / "platform" / "accelerators.json").read_text(encoding="utf-8"))


def systems() -> dict[str, System]:
    """Return what each system tag means."""
    return {name: System(**facts) for name, facts in _facts()["systems"].items()}


def system_of(device_name: str) -> str | None:
    """Return the tag that is named for a device. Those that are named for a machine come later in the table."""
    return next((name for name, system in systems().items() if system.has(device_name)), None)


def amd_name(name: str, compute_units: int) -> str:
    """Return a name that tells AMD's models and partitions apart, since their peaks differ.

    The driver gives two models one name, and a partition the name of its whole GPU.
    """
    models = {model: units for model, units in _facts()["compute_units"].items() if model in name}
    fitting = [model for model, units in models.items() if units == compute_units]
    if fitting:
        return f"AMD Instinct {fitting[0]}" if "/" in name else name
    return f"{name} ({compute_units} compute units)" if models else name


def peak_tflops(device_name: str, precision: str = "bf16") -> float | None:
    """Return the dense fp8 peak, or the 16-bit one for any other precision.

    None if there is none, or none is listed.
    """
    for pattern, peaks in _facts()["peak_tflops"].items():
        if re.fullmatch(pattern, device_name):
            tflops = peaks.get("fp8" if precision == "fp8" else "16")
            return tflops and float(tflops)
    return None


def watts_per_core() -> float:
    return float(_facts()["estimated_watts_per_core"])
