"""The judges of devices, sensors and the collector. Every trial that they get ended well."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from typing import Any, NamedTuple

from perjoule.energy.channel import MEASURED, Channel
from perjoule.energy.recording import Recording, read_summary
from perjoule.energy.sensors import ACCELERATOR_METHODS
from perjoule.selftest.declaration import IDLE, TOGETHER, turn
from perjoule.selftest.outcome import FAILED, PASSED, SKIPPED, CheckResult, TrialOutcome, judged

_DEVICE_RISE, _NODE_RISE = 1.15, 1.05
_COUNTER_ERROR = 0.05
_COLLECTOR_COST = 0.03
_ERRORS = 4.8  # Student's t for 7 degrees of freedom: noise alone goes further once in a thousand times
_NO_SENSOR = CheckResult(SKIPPED, "", "no sensor was read, so energy is not measured here. See `perjoule doctor`.")
_SEE_DOCTOR = "Run `perjoule doctor` on that node, and check energy_methods."


def own_device(trial: TrialOutcome) -> CheckResult:
    """Check that no two ranks share a GPU, or on CPUs a core."""
    sharers: dict[tuple[str, str | None], list[dict[str, Any]]] = defaultdict(list)
    for record in trial.records:
        sharers[record["host"], record["device"].get("uuid")].append(record)
    ranks = f"{len(trial.records)} rank(s) on {len({host for host, _ in sharers})} node(s)"
    if "threads" in trial.records[0]["device"]:
        return _own_cores(ranks, {host: records for (host, _), records in sharers.items()})
    for (host, uuid), records in sharers.items():
        if len(records) > 1 and not uuid:
            return CheckResult(SKIPPED, "", "this torch does not say which GPU is which. Use a newer one.")
        if len(records) > 1:
            shared = f"ranks {', '.join(str(record['rank']) for record in records)} on {host} share the GPU {uuid}"
            return CheckResult(
                FAILED, shared, "Give each task a GPU: check gres, launcher_options and *_VISIBLE_DEVICES."
            )
    return CheckResult(PASSED, f"{ranks} have {len(sharers)} different GPU(s)")


def _own_cores(ranks: str, hosts: dict[str, list[dict[str, Any]]]) -> CheckResult:
    def load(host: str) -> tuple[int, int]:
        cores = set().union(*(record["cores"] for record in hosts[host]))
        return sum(record["device"]["threads"] for record in hosts[host]), len(cores)

    host = max(hosts, key=lambda host: load(host)[0] / load(host)[1])
    threads, cores = load(host)
    measured = f"{ranks}; {host} runs {threads} thread(s) on {cores} core(s)"
    return judged(threads <= cores, measured, "Lower taskspernode or threadspertask, or check the CPU binding.")


class _RankChannel(NamedTuple):
    record: dict[str, Any]  # of the rank that read it
    recording: Recording
    channel: Channel

    def __str__(self) -> str:
        return f"{self.channel.name} of rank {self.record['rank']} on {self.record['host']}"

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.record["host"], self.channel.device, self.channel.scope

    def watts(self, name: str) -> float:
        window = self.recording.windows[name]
        joules = window.figures[self.channel.name].joules
        return joules / window.seconds if joules is not None and window.seconds else math.nan


def _sensors(trial: TrialOutcome) -> tuple[list[_RankChannel], list[str]]:
    """Return the sensors that were read, and what was said of those that could not be."""
    sensors, missing = [], []
    for record in trial.records:
        recording = read_summary(trial.folder / record["summary"])
        for channel in recording.channels:
            if channel.kind == MEASURED:
                sensors.append(_RankChannel(record, recording, channel))
        missing += [f"rank {record['rank']} on {recording.host}: {text}" for text in recording.missing]
    return sensors, missing


def readings(trial: TrialOutcome) -> list[str]:
    """Return a line for each sensor, with its mean watts in each window."""
    lines = []
    for sensor in _sensors(trial)[0]:
        watts = ", ".join(f"{name} {sensor.watts(name):.1f} W" for name in sensor.recording.windows)
        lines.append(f"{sensor} ({sensor.channel.device}, {sensor.channel.facts}): {watts}")
    return lines


def own_sensor(trial: TrialOutcome) -> CheckResult:
    """Check that each rank's sensor rises under that rank's load, and under no other's."""
    sensors, missing = _sensors(trial)
    sensors = [sensor for sensor in sensors if sensor.channel.counted]
    if missing:
        return CheckResult(FAILED, missing[0], _SEE_DOCTOR)
    if not sensors:
        return _NO_SENSOR
    of_devices = [sensor for sensor in sensors if sensor.channel.method in ACCELERATOR_METHODS]
    if not of_devices:
        return _node_sensors(sensors)
    remedy = "Its energy is not that of the rank's device. Check energy_methods, *_VISIBLE_DEVICES and MIG."
    readers: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    for sensor in of_devices:
        readers[sensor.identity].add(sensor.record["local"])
    rises = []
    for sensor in of_devices:
        ranks = readers[sensor.identity]  # a card with two dies has one sensor for both
        if len(ranks) > sensor.channel.covers:
            return CheckResult(FAILED, f"{sensor} is read by {len(ranks)} ranks", remedy)
        others = {record["local"] for record in trial.records if record["host"] == sensor.record["host"]} - ranks
        loaded, calm = sensor.watts(turn(sensor.record["local"])), [*map(sensor.watts, [IDLE, *map(turn, others)])]
        if any(map(math.isnan, [loaded, *calm])):
            return CheckResult(FAILED, f"{sensor} gave no readings", _SEE_DOCTOR)
        rises.append(
            (loaded / max(*calm, 1e-9), f"{sensor}: {loaded:.0f} W under its own load, else {max(calm):.0f} W")
        )
    rise, measured = min(rises)
    if len(rises) > 1:
        measured += f", the least rise of {len(rises)}"
    return judged(rise >= _DEVICE_RISE, measured, remedy)


def _node_sensors(sensors: list[_RankChannel]) -> CheckResult:
    rises = []
    for host in {sensor.record["host"] for sensor in sensors}:
        on_host = [sensor for sensor in sensors if sensor.record["host"] == host]
        idle = sum(sensor.watts(IDLE) for sensor in on_host)
        loaded = sum(sensor.watts(TOGETHER) for sensor in on_host)
        if math.isnan(idle + loaded):
            return CheckResult(FAILED, f"a sensor of {host} gave no readings", _SEE_DOCTOR)
        rises.append((loaded / max(idle, 1e-9), f"the sensors of {host}: {loaded:.0f} W under load, else {idle:.0f} W"))
    rise, measured = min(rises)
    return judged(rise >= _NODE_RISE, measured, "They do not follow this job. Use a whole node, or raise duration.")


def counter(trial: TrialOutcome) -> CheckResult:
    """Check that each energy counter agrees with the integral of its power."""
    gaps = []
    for sensor in _sensors(trial)[0]:
        window = sensor.recording.windows[TOGETHER]
        figure, seconds = window.figures[sensor.channel.name], window.seconds
        if figure.counter_j is not None and figure.integral_j and seconds:
            gap = abs(figure.counter_j / figure.integral_j - 1)
            limit = _COUNTER_ERROR + 2 * (sensor.channel.tick_s or 0) / seconds  # a counter's value is a little old
            watts = (
                f"{figure.counter_j / seconds:.0f} W by its counter, {figure.integral_j / seconds:.0f} W by its power"
            )
            gaps.append((gap - limit, f"{gap:.1%} apart (limit {limit:.0%}) for {sensor}: {watts}"))
    if not gaps:
        return CheckResult(SKIPPED, "", "no sensor here gives both a counter and a power.")
    excess, measured = max(gaps)
    return judged(excess <= 0, measured, "One of them is wrong. Update the driver, and compare with the node's meter.")


def measured_energy(run: TrialOutcome) -> CheckResult:
    """Check that a real run gets its energy from its own devices' sensors."""
    energy, devices = run.result["energy"], run.result["settings"]["devices"]
    counted = [sensor for sensor in energy["sensors"] if sensor["counted"]]
    if counted and all(sensor["kind"] != MEASURED for sensor in counted):
        return _NO_SENSOR
    watts = run.result["metrics"].get("power_per_device_w")
    if watts is None:
        remedy = "See whether gc-monitor shows power in a run." if run.trial.spec["device"] == "ipu" else _SEE_DOCTOR
        return CheckResult(FAILED, "the run has no energy: " + "; ".join(energy["reasons"][:3]), remedy)
    measured = f"{energy['source']}: {len(counted)} sensor(s) for {devices} device(s), {watts:.0f} W per device"
    sensed = {sensor["device"] for sensor in counted if sensor["channel"].partition(":")[0] in ACCELERATOR_METHODS}
    return judged(len(sensed) <= devices, measured, "Other devices are counted too. Check *_VISIBLE_DEVICES.")


def collector(trial: TrialOutcome) -> CheckResult:
    """Check that the collector costs a step little. It passes or fails only beyond the machine's noise."""
    logs = [math.log(ratio) for ratio in trial.records[0]["ratios"]]
    mean, margin = statistics.fmean(logs), _ERRORS * statistics.stdev(logs) / math.sqrt(len(logs))
    least, cost, most = (math.expm1(mean + side * margin) for side in (-1, 0, 1))
    measured = f"{cost:+.1%} of a step, between {least:+.1%} and {most:+.1%} (limit {_COLLECTOR_COST:.0%})"
    if least <= _COLLECTOR_COST < most:
        return CheckResult(SKIPPED, measured, "the steps vary too much to tell. Raise duration, or use a quiet node.")
    return judged(most <= _COLLECTOR_COST, measured, "Raise energy_interval, or give each task a spare core.")
