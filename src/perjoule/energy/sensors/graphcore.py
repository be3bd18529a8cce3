"""Graphcore IPUs, through gcipuinfo. Board power is shared between IPUs and is never read."""

from __future__ import annotations

import re

from perjoule.core.processes import descends_from
from perjoule.energy.channel import NO_READING, SHARED, Channel, Reading, SensorAbsent, Target
from perjoule.energy.driver_calls import DriverCalls

try:
    import gcipuinfo
except ImportError as error:
    raise SensorAbsent("gcipuinfo, from the Poplar SDK, is not installed") from error

_WATTS = re.compile(r"\s*(\d+(?:\.\d*)?)\s*W\s*")


class GraphcoreSensor:
    def __init__(self, target: Target) -> None:
        self.doubts: list[str] = []
        self._pid, self._calls = target.pid, DriverCalls(target.on_event)
        self._inventory = gcipuinfo.gcipuinfo()
        self._inventory.setUpdateMode(True)  # or every value stays as it was at construction
        devices = self._devices()
        if not devices:
            raise SensorAbsent("gcipuinfo lists no IPU")
        self._ids = list(devices)
        self.channels = []
        for number, device in devices.items():
            identity = f"{device.get('board serial number', 'ipu')}/{device.get('board ipu index', '')}/{number}"
            # Nobody knows before attachment which IPUs of the partition the program will get.
            facts = {"model": device.get("board type"), "only_if_read": True}
            self.channels.append(Channel(f"gc:{number}", identity, "ipu", facts=facts))

    def _devices(self) -> dict[str, dict[str, str]]:
        listed = [dict(device) for device in self._inventory.getDevices()]
        return {device.get("id", str(at)): device for at, device in enumerate(listed)}

    def _is_ours(self, device: dict[str, str]) -> bool:
        user = str(device.get("user process id", ""))
        return user.isdecimal() and descends_from(int(user), self._pid)

    def read(self) -> list[Reading]:
        listed = self._devices()
        devices = [listed.get(number, {}) for number in self._ids]
        ours = [self._is_ours(device) for device in devices]
        readings: list[Reading] = []
        for device, own in zip(devices, ours):
            power = str(device.get("ipu power", "N/A"))
            # Where none can be placed as ours, all are read, and none is known to be the job's.
            match = _WATTS.fullmatch(power) if own or not any(ours) else None
            if own and not match:
                self._calls.failed("the power", f"gcipuinfo gives {power!r} for an attached IPU")
            state = 0 if own else SHARED
            readings.append((float(match[1]), None, state) if match else NO_READING)
        return readings
