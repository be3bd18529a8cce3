"""A GPU's health: the metrics, the thread that reads them, and their summary over a run.

Health has a thread of its own, so a slow or hanging call never delays a power sample. The journal gets what has
changed since a GPU's last reading, and `summarise` reads that back in one pass.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from typing import Any, Dict, Iterable, Mapping, Protocol, Sequence

from perjoule.core.metrics import HIGHER, LOWER, Metric
from perjoule.energy.channel import OnEvent

# Under load, in the steady window.
CLOCK = Metric("gpu_clock_mhz", "GPU clock", unit="MHz", better=HIGHER)
LOWEST_CLOCK = Metric("lowest_gpu_clock_mhz", "Lowest GPU clock", unit="MHz", better=HIGHER)
MEMORY_CLOCK = Metric("memory_clock_mhz", "Memory clock", unit="MHz", better=HIGHER)
TEMPERATURE = Metric("temperature_c", "GPU temperature", unit="°C", better=LOWER)
HIGHEST_TEMPERATURE = Metric("highest_temperature_c", "Highest GPU temperature", unit="°C", better=LOWER)
MEMORY_TEMPERATURE = Metric("memory_temperature_c", "Memory temperature", unit="°C", better=LOWER)
PCIE_WIDTH = Metric("pcie_width", "PCIe width", unit="lanes", better=HIGHER)
PCIE_GENERATION = Metric("pcie_generation", "PCIe generation", better=HIGHER)
MEAN_LIMIT = Metric("mean_power_limit_w", "Mean power limit", unit="W", better=HIGHER)
LOWEST_LIMIT = Metric("lowest_power_limit_w", "Lowest power limit", unit="W", better=HIGHER)
# Shares of the steady window.
THERMAL = Metric("thermal_throttled_percent", "Thermal slowdown", unit="%", better=LOWER)
HARDWARE_THERMAL = Metric("hardware_thermal_percent", "Thermal slowdown by the hardware", unit="%", better=LOWER)
MEMORY_THERMAL = Metric("memory_thermal_percent", "Thermal slowdown for the memory", unit="%", better=LOWER)
REGULATOR_THERMAL = Metric("regulator_thermal_percent", "Thermal slowdown for the regulators", unit="%", better=LOWER)
POWER_BRAKE = Metric("power_brake_percent", "Power brake", unit="%", better=LOWER)
HARDWARE_SLOWDOWN = Metric("hardware_slowdown_percent", "Hardware slowdown", unit="%", better=LOWER)
POWER_CAPPED = Metric("power_capped_percent", "At the power limit", unit="%")
SET_CLOCKS = Metric("set_clocks_percent", "At set clocks", unit="%")
SYNC_BOOST = Metric("sync_boost_percent", "Held to other GPUs' clocks", unit="%")
# Over the whole run.
BRAKE_TIME = Metric("power_brake_s", "Time under the power brake", unit="s", better=LOWER)
CORRECTED = Metric("corrected_memory_errors", "New corrected memory errors", better=LOWER)
UNCORRECTED = Metric("uncorrected_memory_errors", "New uncorrected memory errors", better=LOWER)
PCIE_REPLAYS = Metric("pcie_replays", "New PCIe replays", better=LOWER)
NVLINK_ERRORS = Metric("nvlink_errors", "New NVLink errors", better=LOWER)
XID_EVENTS = Metric("xid_events", "Xid events", better=LOWER)
REMAPPED = Metric("remapped_rows", "Remapped rows or retired pages", better=LOWER)
REMAP_PENDING = Metric("remap_pending", "Remap pending", better=LOWER)
REMAP_FAILED = Metric("remap_failed", "Remap failed", better=LOWER)
LOST = Metric("gpu_lost", "Fell off the bus", better=LOWER)
NVLINKS = Metric("nvlinks_up", "NVLinks that are up", better=HIGHER)

_MEANS = (CLOCK, MEMORY_CLOCK, TEMPERATURE, MEMORY_TEMPERATURE, MEAN_LIMIT)
_LINK = (PCIE_WIDTH, PCIE_GENERATION)  # the highest counts, since a link that has nothing to carry slows down
_SHARES = (
    *(THERMAL, HARDWARE_THERMAL, MEMORY_THERMAL, REGULATOR_THERMAL),
    *(POWER_BRAKE, HARDWARE_SLOWDOWN, POWER_CAPPED, SET_CLOCKS, SYNC_BOOST),
)
_COUNTERS = (CORRECTED, UNCORRECTED, PCIE_REPLAYS, NVLINK_ERRORS)
_STATES = (XID_EVENTS, REMAPPED, REMAP_PENDING, REMAP_FAILED, LOST)  # the highest counts
HEALTH_METRICS = (
    *_MEANS,
    LOWEST_CLOCK,
    LOWEST_LIMIT,
    HIGHEST_TEMPERATURE,
    *_LINK,
    *_SHARES,
    BRAKE_TIME,
    *_COUNTERS,
    *_STATES,
    NVLINKS,
)
HEALTH_BY_KEY = {metric.key: metric for metric in HEALTH_METRICS}
IDENTITY = ("uuid", "model", "serial", "pci_address", "firmware", "driver")

_EVERY_S, _ERRORS_EVERY_S = 1.0, 10.0
_LAST_READ_S = 1.0  # that the end of a measurement waits for it
_STANDS_FOR_S = 5.0  # of the time before a reading, at most

# By a metric's key, or a name in IDENTITY. A share is the percentage of the time since the last reading.
# `channel` names the GPU's power sensor, `xids` lists the numbers so far, and `errors` what the driver refused.
HealthReading = Dict[str, Any]


def is_health(metric: Metric) -> bool:
    """Whether a metric is one of these, and not a workload's own of the same key."""
    return HEALTH_BY_KEY.get(metric.key) is metric


class GpuHealth(Protocol):
    """Reads one GPU. What the driver does not tell is None, and no method raises."""

    name: str  # such as `pynvml:2`

    def identity(self) -> HealthReading: ...

    def load(self) -> HealthReading:
        """Returns the clocks, the temperatures, the link, the power limit and the reasons for throttling."""

    def faults(self) -> HealthReading:
        """Returns the counts of errors, which take longer to read and miss nothing if they are read seldom."""


class HealthMonitor(threading.Thread):
    """Reads the GPUs once a second, and for a last time in `finish`."""

    def __init__(self, gpus: Sequence[GpuHealth], on_event: OnEvent) -> None:
        super().__init__(daemon=True)
        self._gpus, self._on_event = gpus, on_event
        self._known: dict[str, HealthReading] = defaultdict(dict)
        self._finishing = threading.Event()

    def run(self) -> None:
        for gpu in self._gpus:
            self._report(gpu, {**gpu.identity(), **gpu.faults(), **gpu.load()})
        faults_read = time.monotonic()
        finishing = False
        while not finishing:
            finishing = self._finishing.wait(_EVERY_S)
            with_faults = finishing or time.monotonic() - faults_read >= _ERRORS_EVERY_S
            if with_faults:
                faults_read = time.monotonic()
            for gpu in self._gpus:
                reading = gpu.load()
                if with_faults:
                    reading.update(gpu.faults())
                self._report(gpu, reading)

    def _report(self, gpu: GpuHealth, reading: HealthReading) -> None:
        known = self._known[gpu.name]
        changes = {key: value for key, value in reading.items() if value != known.get(key)}
        known.update(changes)
        self._on_event({"health": changes, "gpu": gpu.name, "at": round(time.monotonic(), 3)})

    def finish(self) -> None:
        self._finishing.set()
        self.join(_LAST_READ_S)


class _HealthTally:
    """One GPU's readings, added up as they come."""

    def __init__(self, window: Sequence[tuple[float, float]]) -> None:
        self._window, self._next_span = window, 0
        self._now: HealthReading = {}
        self._read_at: float | None = None
        self._sums: dict[str, float] = defaultdict(float)
        self._weights: dict[str, float] = defaultdict(float)  # readings for a mean, and seconds for a share
        self._figures: dict[str, float] = {}  # the counts and extremes so far
        self._counters: dict[str, float] = {}

    def add(self, moment: float, changes: HealthReading) -> None:
        self._now.update(changes)
        since = max(moment - _STANDS_FOR_S, moment if self._read_at is None else self._read_at)
        self._read_at = moment
        seconds, is_inside = self._overlap(since, moment)
        self._add_shares(seconds)
        if is_inside:
            self._add_gauges()
        if (brake := self._now.get(POWER_BRAKE.key)) is not None:
            self._count(BRAKE_TIME, brake / 100 * (moment - since))
        self._add_faults(changes)

    def _overlap(self, start: float, end: float) -> tuple[float, bool]:
        """Returns how much of a stretch lies in the window, and whether its end does."""
        spans = self._window
        while self._next_span < len(spans) and spans[self._next_span][1] < start:
            self._next_span += 1
        seconds, is_inside, at = 0.0, False, self._next_span
        while at < len(spans) and spans[at][0] <= end:
            seconds += min(end, spans[at][1]) - max(start, spans[at][0])
            is_inside = end <= spans[at][1]
            at += 1
        return seconds, is_inside

    def _add_shares(self, seconds: float) -> None:
        for metric in _SHARES:
            if seconds and (percent := self._now.get(metric.key)) is not None:
                self._sums[metric.key] += percent * seconds
                self._weights[metric.key] += seconds

    def _add_gauges(self) -> None:
        for metric in _MEANS:
            if (value := self._now.get(metric.key)) is not None:
                self._sums[metric.key] += value
                self._weights[metric.key] += 1
        for metric in _LINK:
            self._keep(max, metric, self._now.get(metric.key))
        self._keep(min, LOWEST_CLOCK, self._now.get(CLOCK.key))
        self._keep(min, LOWEST_LIMIT, self._now.get(MEAN_LIMIT.key))
        self._keep(max, HIGHEST_TEMPERATURE, self._now.get(TEMPERATURE.key))

    def _add_faults(self, changes: HealthReading) -> None:
        for metric in _COUNTERS:
            if (count := changes.get(metric.key)) is not None:
                # A counter that falls was reset.
                self._count(metric, max(0, count - self._counters.get(metric.key, count)))
                self._counters[metric.key] = count
        for metric in _STATES:
            self._keep(max, metric, changes.get(metric.key))
        self._keep(min, NVLINKS, changes.get(NVLINKS.key))

    def _count(self, metric: Metric, amount: float) -> None:
        self._figures[metric.key] = self._figures.get(metric.key, 0) + amount

    def _keep(self, extreme: Any, metric: Metric, value: float | None) -> None:
        if value is not None:
            self._figures[metric.key] = extreme(value, self._figures.get(metric.key, value))

    def summary(self) -> dict[str, Any]:
        figures = {key: self._sums[key] / weight for key, weight in self._weights.items()}
        figures.update(self._figures)
        metrics = {}
        for metric in HEALTH_METRICS:
            value = figures.get(metric.key)
            if value or (value == 0 and self._was_watched(metric)):
                metrics[metric.key] = float(f"{value:.6g}")
        identity = {name: self._now.get(name) for name in ("channel", *IDENTITY)}
        lists = {name: self._now.get(name) or [] for name in ("xids", "errors")}
        return {**identity, "metrics": metrics, **lists}

    def _was_watched(self, metric: Metric) -> bool:
        """Whether readings that showed nothing prove that there was nothing."""
        if metric == BRAKE_TIME:
            metric = POWER_BRAKE
        if metric in _SHARES:
            return self._weights.get(metric.key, 0) > sum(end - start for start, end in self._window) / 2
        lasted = self._read_at is not None and self._read_at > self._window[-1][1] - _STANDS_FOR_S
        return lasted and self._now.get(metric.key) is not None


def summarise(events: Iterable[Mapping[str, Any]], window: Sequence[tuple[float, float]]) -> list[dict[str, Any]]:
    """Returns each GPU's identity and figures from a journal's health events. What is unknown is left out."""
    tallies: dict[str, _HealthTally] = defaultdict(lambda: _HealthTally(window))
    for event in events:
        tallies[event["gpu"]].add(event["at"], event["health"])
    return [{"name": name, **tally.summary()} for name, tally in tallies.items()]
