"""The hwmon power meters of NVIDIA's Grace modules."""

from __future__ import annotations

from pathlib import Path

from perjoule.energy.channel import SHARED, Channel, Reading, SensorAbsent, Target
from perjoule.energy.scopes import grace_scope
from perjoule.energy.sensors.sysfs import Files, require_any
from perjoule.energy.sharing import node_is_shared

_LABEL, _POWER = "power1_oem_info", "power1_average"


class GraceSensor:
    def __init__(self, target: Target) -> None:
        self.doubts: list[str] = []
        self._files = Files(target.on_event)
        root = Path(target.argument or "/sys/class/hwmon")
        meters: dict[str, tuple[Channel, Path]] = {}
        # Linux moved the files up from device/ in 2025. A meter that shows in both places counts once.
        for label_file in sorted([*root.glob(f"hwmon*/{_LABEL}"), *root.glob(f"hwmon*/device/{_LABEL}")]):
            label = self._files.text(label_file) or ""
            scope = grace_scope(label)
            if scope:
                channel = Channel(f"gh:{label}", f"socket {label.split()[-1]}", scope)
                meters[label] = (channel, label_file.with_name(_POWER))
        if not meters:
            raise SensorAbsent(f"no Grace power meter under {root}")
        self.channels = [channel for channel, _ in meters.values()]
        self._meters = [path for _, path in meters.values()]
        require_any(self._meters)
        modules = {channel.device for channel in self.channels if channel.scope == "module"}
        if modules and any(channel.device not in modules for channel in self.channels):
            self.doubts.append("a socket has no module meter, so it is not in the figure")
        self._state = SHARED if node_is_shared(gpus=len(modules)) else 0

    def read(self) -> list[Reading]:
        return [(self._files.number(path, 1e6), None, self._state) for path in self._meters]
