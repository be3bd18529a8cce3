"""Intel and AMD CPU packages and their memory, through Linux's powercap counters."""

from __future__ import annotations

from pathlib import Path

from perjoule.energy.channel import SHARED, Channel, Reading, SensorAbsent, Target
from perjoule.energy.sensors.sysfs import Files, require_any
from perjoule.energy.sharing import node_is_shared


class RaplSensor:
    """Packages and DRAM only: cores lie inside a package, `psys` around it, and the mmio tree repeats it."""

    def __init__(self, target: Target) -> None:
        self.doubts: list[str] = []
        self.channels: list[Channel] = []
        self._files = Files(target.on_event)
        self._counters: list[Path] = []
        self._state = SHARED if node_is_shared() else 0
        root = Path(target.argument or "/sys/class/powercap")
        for zone in sorted(root.glob("intel-rapl:*")):
            name = self._files.text(zone / "name")
            if name is None:
                self.doubts.append(f"{zone.name} has no name, so it is not in the figure")
            elif name.startswith("package"):
                self._add(zone, name, "cpu")
            elif name == "dram":
                self._add(zone, f"dram-{zone.name.split(':')[1]}", "dram")
        if not self.channels:
            raise SensorAbsent(f"no RAPL zone under {root}")
        try:
            require_any(self._counters)
        except PermissionError as error:
            raise SensorAbsent(f"only root may read {error.filename}: ask the administrators for access") from None

    def _add(self, zone: Path, name: str, scope: str) -> None:
        if any(channel.name == f"rapl:{name}" for channel in self.channels):
            name += f"-zone-{zone.name.partition(':')[2]}"
        wrap = self._files.number(zone / "max_energy_range_uj", 1e6, optional=True)
        self.channels.append(Channel(f"rapl:{name}", zone.name, scope, tick_s=0.001, wrap_j=wrap))
        self._counters.append(zone / "energy_uj")

    def read(self) -> list[Reading]:
        return [(None, self._files.number(path, 1e6), self._state) for path in self._counters]
