"""The health of an AMD GPU.

One table of the firmware's has the clocks, the temperatures and, from the MI300 on, the time for each reason of
throttling. `amdsmi_get_violation_status` reads the same table twice, and sleeps in between.
"""

from __future__ import annotations

from statistics import fmean
from typing import Any

from perjoule.energy import health
from perjoule.energy.channel import Channel
from perjoule.energy.driver_calls import DriverCalls
from perjoule.energy.health import HealthReading
from perjoule.energy.sensors.amd_cards import Cards, amdsmi, caps_w, is_lacking

_SOCKET_THERMAL = "socket_thermal"
_RESIDENCIES = {
    health.POWER_CAPPED.key: "ppt_residency_acc",
    _SOCKET_THERMAL: "socket_thm_residency_acc",
    health.MEMORY_THERMAL.key: "hbm_thm_residency_acc",
    health.REGULATOR_THERMAL.key: "vr_thm_residency_acc",
    health.HARDWARE_SLOWDOWN.key: "prochot_residency_acc",  # a signal that the board can raise too
}
_TICKS = "accumulation_counter"
_GENERATIONS = {25: 1, 50: 2, 80: 3, 160: 4, 320: 5, 640: 6}  # by the link's speed in 0.1 GT/s
_NO_VALUE = (0xFFFF, 0xFFFF_FFFF, 2**64 - 1)  # in release 6.0; later ones give the text `N/A`
_IDLE_PERCENT = 10
_PAGE_PENDING, _PAGE_UNRESERVABLE = 1, 2
_NO_PERMISSION = 10


def _number(value: Any) -> int | None:
    return value if isinstance(value, int) and value not in _NO_VALUE else None


def _text(value: Any) -> str | None:
    return None if value in (None, "", "N/A") else str(value)


def _is_refusal(error: Exception) -> bool:
    return is_lacking(error) or getattr(error, "err_code", None) == _NO_PERMISSION


class AmdHealth:
    def __init__(self, cards: Cards, at: int, channel: Channel) -> None:
        self.name, self._cards, self._at, self._channel = f"rocm:{at}", cards, at, channel
        self._errors: list[str] = []
        self._calls = DriverCalls(lambda event: self._errors.append(event["error"]), _is_refusal)
        self._before: dict[str, Any] = {}

    def _get(self, fact: str) -> Any:
        function, handle = f"amdsmi_get_gpu_{fact}", self._cards.handles[self._at]
        return self._calls.ask(function, lambda: getattr(amdsmi, function)(handle), optional=True)

    def _entry(self, fact: str, key: str) -> str | None:
        return _text((self._get(fact) or {}).get(key))

    def identity(self) -> HealthReading:
        serial = self._entry("board_info", "product_serial")
        if not serial and (of_chip := self._cards.serial(self._at)):
            serial = hex(of_chip)
        return {
            "channel": self._channel.name,
            "uuid": self._cards.identity(self._at) or self._channel.device,
            "model": self._cards.model(self._at),
            "serial": serial,
            "pci_address": _text(self._get("device_bdf")),
            "firmware": self._entry("vbios_info", "version") or self._entry("vbios_info", "part_number"),
            "driver": self._entry("driver_info", "driver_version"),
        }

    def load(self) -> HealthReading:
        table = self._get("metrics_info") or {}
        gauges: HealthReading = {
            health.CLOCK.key: self._clock(table),
            health.MEMORY_CLOCK.key: _number(table.get("current_uclk")),
            health.TEMPERATURE.key: _number(table.get("temperature_hotspot")) or None,
            health.MEMORY_TEMPERATURE.key: _number(table.get("temperature_mem")) or None,
            health.PCIE_WIDTH.key: _number(table.get("pcie_link_width")) or None,
            health.PCIE_GENERATION.key: _GENERATIONS.get(table.get("pcie_link_speed", 0)),
        }
        activity = _number(table.get("average_gfx_activity"))
        if activity is not None and activity < _IDLE_PERCENT:
            gauges = dict.fromkeys(gauges)
        caps = self._calls.ask("the power limit", lambda: caps_w(self._cards.handles[self._at]), optional=True)
        gauges[health.MEAN_LIMIT.key] = caps[0] if caps and caps[0] else None
        replays = _number(table.get("pcie_replay_count_acc"))
        return {**gauges, **self._shares(table), health.PCIE_REPLAYS.key: replays}

    @staticmethod
    def _clock(table: dict[str, Any]) -> int | None:
        """Returns the mean over an MI300's compute dies, or an older GPU's one clock."""
        dies = table.get("current_gfxclks")
        clocks = [clock for clock in dies if _number(clock)] if isinstance(dies, list) else None
        return round(fmean(clocks)) if clocks else _number(table.get("current_gfxclk"))

    def _shares(self, table: dict[str, Any]) -> HealthReading:
        """Returns the percentage of the time since the last reading for each reason. An MI200 names no reason."""
        ticks = self._rise(table, _TICKS)
        if ticks == 0:  # the firmware has not renewed its table
            return {}
        shares: HealthReading = {}
        for key, counter in _RESIDENCIES.items():
            rise = self._rise(table, counter)
            shares[key] = round(min(100 * rise / ticks, 100), 3) if ticks and rise is not None else None
        self._before = table
        thermal = [shares.pop(_SOCKET_THERMAL), shares[health.MEMORY_THERMAL.key], shares[health.REGULATOR_THERMAL.key]]
        shares[health.THERMAL.key] = max((percent for percent in thermal if percent is not None), default=None)
        level = self._get("perf_level")
        shares[health.SET_CLOCKS.key] = None
        if isinstance(level, str) and not level.endswith("UNKNOWN"):
            shares[health.SET_CLOCKS.key] = 0 if level.endswith("AUTO") else 100
        return shares

    def _rise(self, table: dict[str, Any], counter: str) -> int | None:
        before, now = _number(self._before.get(counter)), _number(table.get(counter))
        if before is None or now is None or now < before:
            return None
        return now - before

    def faults(self) -> HealthReading:
        ecc = self._get("total_ecc_count") or {}
        uncorrected = _number(ecc.get("uncorrectable_count"))
        if uncorrected is not None:  # a deferred error is an uncorrected one in data that nothing has read yet
            uncorrected += _number(ecc.get("deferred_count")) or 0
        reading: HealthReading = {
            health.CORRECTED.key: _number(ecc.get("correctable_count")),
            health.UNCORRECTED.key: uncorrected,
            **dict.fromkeys((health.REMAPPED.key, health.REMAP_PENDING.key, health.REMAP_FAILED.key)),
        }
        pages = self._get("bad_page_info")
        if pages is not None:
            # Early releases give a sentence in place of an empty list.
            statuses = [] if isinstance(pages, str) else [page["status"] for page in pages]
            reading[health.REMAPPED.key] = len(statuses)
            reading[health.REMAP_PENDING.key] = int(_PAGE_PENDING in statuses)
            reading[health.REMAP_FAILED.key] = int(_PAGE_UNRESERVABLE in statuses)
        return {**reading, "errors": list(self._errors)}
