"""The node counters of HPE Cray machines."""

from __future__ import annotations

from pathlib import Path

from perjoule.energy.channel import NO_READING, SHARED, Channel, Reading, SensorAbsent, Target
from perjoule.energy.sensors.sysfs import Files, require_any
from perjoule.energy.sharing import node_is_shared

_SCOPES = {"": "node", "cpu": "cpu", "memory": "dram", "accel": "gpu"}
_TRIES = 3


class CraySensor:
    """The node counter counts. Its parts lie inside it and are only recorded."""

    def __init__(self, target: Target) -> None:
        self.doubts: list[str] = []
        self.channels: list[Channel] = []
        self._files = Files(target.on_event)
        self._pairs: list[tuple[Path, Path]] = []
        self._root = Path(target.argument or "/sys/cray/pm_counters")
        if not (self._root / "energy").exists():
            raise SensorAbsent(f"no Cray counters under {self._root}")
        require_any([self._root / "energy", self._root / "power"])
        for counter in sorted(self._root.glob("*energy"), key=lambda path: (len(path.name), path.name)):
            prefix = counter.name[: -len("energy")]
            part = prefix.rstrip("_")
            scope = _SCOPES.get(part.rstrip("0123456789"))
            if scope:
                name = part or "node"
                self.channels.append(Channel(f"pm_counters:{name}", name, scope, counted=not part, tick_s=0.1))
                self._pairs.append((self._root / f"{prefix}power", counter))
        self._state = SHARED if node_is_shared(gpus=sum(channel.scope == "gpu" for channel in self.channels)) else 0

    def read(self) -> list[Reading]:
        number, freshness = self._files.number, self._root / "freshness"
        # The files are renewed together. If that happens between two reads, they do not belong together.
        for _ in range(_TRIES):
            before = number(freshness, optional=True)
            readings = [(number(w, optional=True), number(j), self._state) for w, j in self._pairs]
            if number(freshness, optional=True) == before:
                return readings
        self._files.failed("the counters", f"they were renewed during each of {_TRIES} reads")
        return [NO_READING] * len(self._pairs)
