"""A run's figures. Throughput and energy come from the same window, and what is unknown is None."""

from __future__ import annotations

from statistics import fmean
from typing import Any, Sequence

from perjoule.core.spec import Spec
from perjoule.core.workload import Workload
from perjoule.results.counted import counted_window
from perjoule.results.steadiness import step_figures


def common_figures(
    workload: Workload[Any], spec: Spec, records: Sequence[dict[str, Any]], watt_hours: float | None
) -> dict[str, Any]:
    """Those of every workload, and what its task measured. From all ranks' records, and the window's energy."""
    window, ranks = records[0]["window"], len(records)
    steps, seconds = window["steps"], window["seconds"]
    rate, efficiency, *_ = workload.all_metrics
    work = steps * workload.total_work(spec, ranks)
    device_s = seconds
    if workload.is_external:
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
