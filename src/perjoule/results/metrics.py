"""The figures of a run and of its devices. Throughput and energy come from one window, and the unknown is None."""

from __future__ import annotations

from collections import Counter
from statistics import fmean
from typing import Any, Sequence

from perjoule.core.spec import Spec
from perjoule.core.workload import Measured, Workload
from perjoule.results.counted import counted_window
from perjoule.results.energy import total_of
from perjoule.results.sources import Loaded
from perjoule.results.steadiness import step_figures

_OF_ONE_RANK = ("gpu", "process")


def common_figures(
    workload: Workload[Any], spec: Spec, records: Sequence[dict[str, Any]], watt_hours: float | None
) -> dict[str, Any]:
    """Returns the figures that every workload has, and what its task measured."""
    window, ranks = records[0]["window"], len(records)
    steps, seconds = window["steps"], window["seconds"]
    rate, efficiency, *_ = workload.all_metrics
    work = steps * workload.total_work(spec, ranks)
    device_s = seconds
    if "work" in window:
        work, seconds, device_s = counted_window(records)
    limits = {record.get("power_limit_w") for record in records}
    figures = {
        "window_steps": steps,
        "window_s": seconds,
        f"window_{workload.unit}": work,
        "time_per_iteration_s": seconds / steps,
        rate.key: work / seconds,
        **step_figures(window),
        "power_limit_w": limits.pop() if len(limits) == 1 else None,
    }
    for key in records[0].get("figures", ()):
        values = [record["figures"].get(key) for record in records]
        figures[key] = None if None in values else fmean(values)
    if watt_hours is not None:
        figures.update(energy_wh=watt_hours, power_per_device_w=watt_hours * 3600 / device_s / spec.devices(ranks))
        figures[efficiency.key] = work / watt_hours if watt_hours else None
    return figures


def subset_caveat(figures: dict[str, Any]) -> str | None:
    rows = figures.get("eval_subset_rows")
    return f"accuracy and the majority baseline are from only {rows:,.0f} rows (max_eval_samples)" if rows else None


def device_watts(
    loaded: Loaded, devices: int | None, records: Sequence[dict[str, Any]], phase: str
) -> list[float | None]:
    """Returns each rank's mean power. None unless a sensor that counts covers that rank's device and nothing else."""
    total = total_of(loaded, phase, devices)
    if not total.complete:
        return [None for _ in records]
    readers: Counter[tuple[str, ...]] = Counter()
    for recording in loaded.recordings:
        readers.update((recording.host, c.method, c.device, c.scope) for c in recording.channels)
    by_rank: dict[int | None, float | None] = {}
    for entry in total.counted:
        channel, recording = entry.channel, loaded.recordings[entry.source]
        if channel.scope not in _OF_ONE_RANK:
            continue
        joules, seconds = entry.figure.joules, recording.windows[phase].seconds
        alone = channel.covers == 1 and readers[entry.host, channel.method, channel.device, channel.scope] == 1
        if alone and joules is not None and seconds and recording.rank not in by_rank:
            by_rank[recording.rank] = joules / seconds
        else:
            by_rank[recording.rank] = None
    return [by_rank.get(record["rank"]) for record in records]


def device_metrics(workload: Workload[Any], spec: Spec, measured: Measured) -> list[dict[str, Any]]:
    """Returns result.json's `device_metrics`. What is unknown is left out, as is energy if the run's is unknown."""
    entries = []
    unknown = [m.key for m in workload.all_metrics if m.needs_energy and "energy_wh" not in measured.figures]
    for record, figures in zip(measured.records, workload.device_figures(spec, measured)):
        workload.check_figures(figures)
        name = record["device"].get("label") or f"rank {record['rank']}"
        known = {key: value for key, value in figures.items() if value is not None and key not in unknown}
        entries.append({"host": record["host"], "rank": record["rank"], "device": name, "metrics": known})
    return entries
