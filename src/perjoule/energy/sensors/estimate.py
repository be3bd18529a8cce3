"""No sensor: the CPU time of the measured processes, times a stated power per busy core."""

from __future__ import annotations

import time

from perjoule.core.accelerators import watts_per_core
from perjoule.core.processes import TICKS_PER_S, family, stat_fields
from perjoule.energy.channel import ESTIMATED, Channel, Reading, Target

_RESCAN_S = 1.0


def cpu_seconds(pid: int) -> float:
    """Returns the user and system time, with that of the children it has waited for."""
    fields = stat_fields(pid)
    return sum(map(int, fields[11:15])) / TICKS_PER_S if fields else 0.0


class EstimateSensor:
    def __init__(self, target: Target) -> None:
        self.doubts: list[str] = []
        self._watts = float(target.argument) if target.argument else watts_per_core()
        self._pid = target.pid
        self._parents: dict[int, int] = {}
        self._family = family(self._pid, self._parents)
        self._rescan_due = self._seconds = 0.0
        facts = {"watts_per_core": self._watts}
        self.channels = [
            Channel(f"estimate:{target.rank}", f"pid {target.pid}", "process", ESTIMATED, tick_s=0.01, facts=facts)
        ]

    def read(self) -> list[Reading]:
        now = time.monotonic()
        if now >= self._rescan_due:
            self._family, self._rescan_due = family(self._pid, self._parents), now + _RESCAN_S
        # A child's time vanishes for a moment as it passes to its parent.
        self._seconds = max(self._seconds, sum(map(cpu_seconds, self._family)))
        return [(None, self._seconds * self._watts, 0)]
