"""The processor time of a process, and the hardware threads that it runs on."""

from __future__ import annotations

from perjoule.core.processes import TICKS_PER_S, stat_fields


def cpu_seconds(pid: int) -> float:
    """User and system time, with that of the children it has waited for."""
    fields = stat_fields(pid)
    return sum(map(int, fields[11:15])) / TICKS_PER_S if fields else 0.0


def threads_per_core() -> int:
    try:
        with open("/sys/devices/system/cpu/smt/active") as stream:
            return 2 if stream.read().strip() == "1" else 1
    except OSError:
        return 1
