"""One metric of a run, or of each of its devices."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from perjoule.analysis.run import StoredRun
from perjoule.analysis.trust import Trust, trust
from perjoule.core.hostlist import compress
from perjoule.core.platforms import PLATFORMS
from perjoule.energy.health import is_health

POWER = "power_per_device_w"
_OF_ONE_DEVICE = {"gpu", "ipu", "module"}

Place = tuple[tuple[str, ...], str]


class Reading(NamedTuple):
    run: StoredRun
    hosts: tuple[str, ...]
    device: str  # empty for the figure of a whole run
    value: float | None
    trust: Trust

    @property
    def place(self) -> Place:
        return self.hosts, self.device


def place_name(place: Place) -> str:
    return f"{compress(place[0])} {place[1]}".strip()


def is_pipeline(run: StoredRun) -> bool:
    """Its stages do unlike work."""
    platform = PLATFORMS.get(run.traits.get("device", ""))
    return bool(run.traits.get("ipus_per_replica" if platform and platform.is_ipu else "pipeline_parallel", 1) != 1)


def _of_devices(run: StoredRun, key: str) -> list[tuple[str, str, float | None]]:
    if is_health(run.description.metrics[key]):
        return [(gpu.host, gpu.device, gpu.metrics.get(key)) for gpu in run.health]
    if any(key in device.metrics for device in run.device_metrics):
        return [(device.host, device.device, device.metrics.get(key)) for device in run.device_metrics]
    energy = run.energy if key == POWER else None
    if energy and len(energy.sensors) == run.traits["devices"] and {s.scope for s in energy.sensors} <= _OF_ONE_DEVICE:
        per_hour = 3600 / run.metrics["window_s"]
        return [(s.host, s.channel, s.energy_wh and s.energy_wh * per_hour) for s in energy.sensors]
    return []


def readings(run: StoredRun, key: str, by_device: bool = True) -> list[Reading]:
    """Returns a finished run's figure, or one for each device where that is known, since a mean hides a bad one."""
    of_run = trust(run, run.description.metrics[key])

    def reading(hosts: tuple[str, ...], device: str, value: float | None) -> Reading:
        if value is None and of_run.judged:
            return Reading(run, hosts, device, value, Trust("no_figure", f"the run has no figure for {key}"))
        return Reading(run, hosts, device, value, of_run)

    of_devices = _of_devices(run, key) if by_device else []
    if not of_devices:
        return [reading(run.place, "", run.metrics.get(key))]
    return [reading((host,), device, value) for host, device, value in of_devices]


def medians(readings: Iterable[Reading]) -> dict[Place, float]:
    """Returns one figure for each place, however often it ran. Doubtful figures are left out."""
    values = defaultdict(list)
    for reading in readings:
        if reading.value is not None and reading.trust.judged:
            values[reading.place].append(reading.value)
    return {place: statistics.median(own) for place, own in values.items()}
