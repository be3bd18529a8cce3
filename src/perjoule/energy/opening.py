"""Opening a selection's sensors, with a time-out, since a driver may never answer."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from typing import Any

from perjoule.energy.channel import Channel, Remark, Sensor, SensorAbsent, Target
from perjoule.energy.questions import Questions
from perjoule.energy.sensors import NODE_METHODS, sensor_class

OPEN_TIMEOUT_S = 15.0


class _Attempt(threading.Thread):
    def __init__(self, entry: str, config: dict[str, Any], remarks: deque[dict[str, Any]]) -> None:
        super().__init__(daemon=True)
        self.method, _, argument = entry.partition(":")
        self.remark: Remark = lambda remark: remarks.append({"method": self.method, **remark})
        self._wanted = Target(
            argument,
            config["pid"],
            config["rank"],
            config["devices"],
            self.remark,
            config["owns_node"],
            config["world"],
        )
        self.outcome: Sensor | Exception = TimeoutError(f"no answer within {OPEN_TIMEOUT_S:g} s")
        self.start()

    def run(self) -> None:
        try:
            self.outcome = sensor_class(self.method)(self._wanted)
        except Exception as error:
            self.outcome = error


class OpenSensors:
    def __init__(self, config: dict[str, Any]) -> None:
        self.sensors: list[Sensor] = []
        self.questions: list[Questions] = []  # for each sensor's reads as a whole
        self.remarks: deque[dict[str, Any]] = deque()  # not yet in the journal
        self.channels: list[Channel] = []
        self.missing: list[str] = []  # should have been counted, and cannot be read
        self.doubts: list[str] = []
        self.unused: list[str] = []
        if not self._open(config["methods"], config) and config["estimate_if_none"]:
            self._open({"estimate": "required"}, config)

    def _open(self, roles: dict[str, str], config: dict[str, Any]) -> bool:
        """Whether any sensor that counts is there, be it this rank's to read or not."""
        deadline = time.monotonic() + OPEN_TIMEOUT_S
        found = False
        for attempt, role in [(_Attempt(entry, config, self.remarks), role) for entry, role in roles.items()]:
            while attempt.is_alive() and time.monotonic() < deadline and os.getppid() == config["pid"]:
                attempt.join(0.2)
            sensor = attempt.outcome
            if isinstance(sensor, Exception):
                excused = role == "context" or (role == "optional" and isinstance(sensor, SensorAbsent))
                (self.unused if excused else self.missing).append(f"{attempt.method}: {sensor}")
                continue
            found |= role != "context"
            if config["owns_node"] or attempt.method not in NODE_METHODS:
                self.sensors.append(sensor)
                self.questions.append(Questions(attempt.remark))
                self.channels += [c._replace(counted=c.counted and role != "context") for c in sensor.channels]
                self.doubts += [f"{attempt.method}: {doubt}" for doubt in sensor.doubts]
        return found
