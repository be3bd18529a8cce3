"""The health of an NVIDIA GPU. No call needs root. The numbers are those of nvml.h."""

from __future__ import annotations

import time
from typing import Any, Sequence

import pynvml

from perjoule.energy import health
from perjoule.energy.channel import Channel
from perjoule.energy.driver_calls import DriverCalls
from perjoule.energy.health import HealthReading

_IDLE = 0x1
_SOFTWARE_THERMAL = "software_thermal"
# Each reason's bit, and the field that counts its nanoseconds.
_REASONS = {
    health.SET_CLOCKS.key: (0x2, None),
    health.POWER_CAPPED.key: (0x4, 74),
    health.HARDWARE_SLOWDOWN.key: (0x8, None),
    health.SYNC_BOOST.key: (0x10, 76),
    _SOFTWARE_THERMAL: (0x20, 269),
    health.HARDWARE_THERMAL.key: (0x40, 270),
    health.POWER_BRAKE.key: (0x80, 271),
}
_MEMORY_TEMPERATURE = 82
_LOAD_FIELDS = (_MEMORY_TEMPERATURE, *(field for _, field in _REASONS.values() if field))
_RETIRED_PAGES, _RETIREMENT_PENDING = (29, 30), 31  # before Ampere, which remaps rows instead
_NVLINK_COUNT, _PCIE_REPLAYS = 91, 94
_NVLINK_ERRORS = (38, 45, 52, 59)
_FAULT_FIELDS = (*_RETIRED_PAGES, _RETIREMENT_PENDING, _NVLINK_COUNT, _PCIE_REPLAYS, *_NVLINK_ERRORS)
_VALUE_NAMES = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t
_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_CORRECTED, _UNCORRECTED, _SINCE_DRIVER_LOAD = 0, 1, 0
_XID_EVENT = 0x8
_MOST_EVENTS = 100  # that one reading takes from the queue
_NOT_SUPPORTED, _NO_PERMISSION, _TIMEOUT, _NO_FUNCTION, _GPU_LOST = 3, 4, 10, 13, 15


def _sum(values: dict[int, float], fields: Sequence[int]) -> float | None:
    known = [values[field] for field in fields if field in values]
    return sum(known) if known else None


class NvmlHealth:
    def __init__(self, handle: Any, channel: Channel) -> None:
        self.name, self._handle, self._channel = channel.name, handle, channel
        self._errors: list[str] = []
        self._calls = DriverCalls(lambda event: self._errors.append(event["error"]))
        self._lacking: set[str] = set()  # functions that are not called again
        self._lost = False
        self._event_set: Any = None
        self._xids: list[int] = []
        self._xid_count = 0
        self._before: tuple[float, int, dict[int, float]] = (0.0, 0, {})  # the last reading's time, reasons and fields

    def _call(self, function: str, *arguments: Any) -> Any:
        """Returns a function's answer, or None. Old bindings lack some functions, and return bytes for text."""
        if function in self._lacking:
            return None
        try:
            answer = getattr(pynvml, function)(*arguments)
        except Exception as error:
            code = getattr(error, "value", None)
            self._lost |= code == _GPU_LOST
            if isinstance(error, AttributeError) or code in (_NO_FUNCTION, _NO_PERMISSION):
                self._lacking.add(function)
            elif code not in (_NOT_SUPPORTED, _TIMEOUT):
                self._calls.failed(function, str(error))
            return None
        return answer.decode(errors="replace") if isinstance(answer, bytes) else answer

    def _get(self, fact: str, *arguments: Any) -> Any:
        return self._call(f"nvmlDeviceGet{fact}", self._handle, *arguments)

    def _fields(self, fields: Sequence[int]) -> dict[int, float]:
        """Returns the fields that the GPU has. The call succeeds if any was filled, so each one's own code decides."""
        values = {}
        for entry in self._get("FieldValues", fields) or ():
            if entry.nvmlReturn == 0 and entry.valueType < len(_VALUE_NAMES):
                values[entry.fieldId] = getattr(entry.value, _VALUE_NAMES[entry.valueType], 0)
        return values

    def identity(self) -> HealthReading:
        self._listen_for_xids()
        facts, pci = self._channel.facts or {}, self._get("PciInfo")
        return {
            "channel": self.name,
            "uuid": self._channel.device,
            "model": facts.get("model") or None,
            "serial": self._get("Serial"),
            "pci_address": None if pci is None else f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0",
            "firmware": self._get("VbiosVersion"),
            "driver": facts.get("driver"),
        }

    def load(self) -> HealthReading:
        reasons = self._get("CurrentClocksEventReasons")
        if reasons is None:
            reasons = self._get("CurrentClocksThrottleReasons")
        fields = self._fields(_LOAD_FIELDS)
        temperature = self._get("TemperatureV", 0)
        if temperature is None:
            temperature = self._get("Temperature", 0)
        gauges = {
            health.CLOCK.key: self._get("ClockInfo", _SM_CLOCK),
            health.MEMORY_CLOCK.key: self._get("ClockInfo", _MEMORY_CLOCK),
            health.TEMPERATURE.key: temperature,
            health.MEMORY_TEMPERATURE.key: fields.get(_MEMORY_TEMPERATURE) or None,
            health.PCIE_WIDTH.key: self._get("CurrPcieLinkWidth"),
            health.PCIE_GENERATION.key: self._get("CurrPcieLinkGeneration"),
        }
        if reasons and reasons & _IDLE:
            gauges = dict.fromkeys(gauges)
        milliwatts = self._get("EnforcedPowerLimit")
        gauges[health.MEAN_LIMIT.key] = milliwatts / 1000 if milliwatts else None
        return {**gauges, **self._shares(reasons, fields), health.LOST.key: int(self._lost)}

    def _shares(self, reasons: int | None, fields: dict[int, float]) -> HealthReading:
        """Returns the percentage of the time since the last reading for each reason. A counter misses no moment."""
        now = time.monotonic()
        then, reasons_then, fields_then = self._before
        self._before = (now, reasons or 0, fields)
        lasting = (reasons or 0) & reasons_then
        shares: HealthReading = {}
        for key, (bit, field) in _REASONS.items():
            percent = None
            if reasons is not None:
                # A hardware slowdown also shows for a moment when the clock merely changes.
                seen = lasting if key == health.HARDWARE_SLOWDOWN.key else reasons
                percent = 100.0 if seen & bit else 0.0
            if field in fields and field in fields_then:
                counted = (fields[field] - fields_then[field]) / (now - then) / 1e7
                stands_still = lasting & bit and counted < 1
                if 0 <= counted < 200 and not stands_still:
                    percent = round(min(counted, 100.0), 3)
            shares[key] = percent
        thermal = [shares.pop(_SOFTWARE_THERMAL), shares[health.HARDWARE_THERMAL.key]]
        shares[health.THERMAL.key] = max((percent for percent in thermal if percent is not None), default=None)
        return shares

    def faults(self) -> HealthReading:
        fields = self._fields(_FAULT_FIELDS)
        remapped, pending, failed = _sum(fields, _RETIRED_PAGES), fields.get(_RETIREMENT_PENDING), None
        if rows := self._get("RemappedRows"):
            remapped, pending, failed = rows[0] + rows[1], rows[2], rows[3]
        return {
            health.CORRECTED.key: self._get("TotalEccErrors", _CORRECTED, _SINCE_DRIVER_LOAD),
            health.UNCORRECTED.key: self._get("TotalEccErrors", _UNCORRECTED, _SINCE_DRIVER_LOAD),
            health.REMAPPED.key: remapped,
            health.REMAP_PENDING.key: pending,
            health.REMAP_FAILED.key: failed,
            health.PCIE_REPLAYS.key: fields.get(_PCIE_REPLAYS),
            health.NVLINK_ERRORS.key: _sum(fields, _NVLINK_ERRORS),
            health.NVLINKS.key: self._nvlinks_up(int(fields.get(_NVLINK_COUNT, 0))),
            **self._take_xids(),
            "errors": list(self._errors),
        }

    def _nvlinks_up(self, count: int) -> int | None:
        states = [self._get("NvLinkState", link) for link in range(count)]
        known = [state for state in states if state is not None]
        return known.count(1) if known else None

    def _listen_for_xids(self) -> None:
        """Registers for Xid events, since the kernel's log often takes root."""
        event_set = self._call("nvmlEventSetCreate")
        if event_set is not None:
            try:
                pynvml.nvmlDeviceRegisterEvents(self._handle, _XID_EVENT, event_set)
            except pynvml.NVMLError:
                self._call("nvmlEventSetFree", event_set)
            else:
                self._event_set = event_set

    def _take_xids(self) -> HealthReading:
        if self._event_set is None:
            return {}
        for _ in range(_MOST_EVENTS):
            event = self._call("nvmlEventSetWait", self._event_set, 0)
            if event is None:
                break
            self._xid_count += 1
            self._xids = sorted({*self._xids, event.eventData})
        if "nvmlEventSetWait" in self._lacking:
            return {}
        return {health.XID_EVENTS.key: self._xid_count, "xids": self._xids}
