"""A metric is declared once. Its column, its verdicts and its charts follow from that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

HIGHER, LOWER = "higher", "lower"
DRIFT = "drift"  # the one disturbance that is the machine's own doing


@dataclass(frozen=True)
class Metric:
    key: str  # in result.json, and in the row that JUBE reads
    title: str  # in reports and on terminals
    column: str | None = None  # in JUBE's table, if it is there
    unit: str = ""
    better: str | None = None  # HIGHER, LOWER, or None where neither is
    needs_energy: bool = False
    headline: bool = False  # summaries show it


class Disturbance(NamedTuple):
    """Why a window's throughput is not of good quality."""

    code: str
    grade: str
    text: str


class LoadCurve(NamedTuple):
    """Of a workload that gets cheaper and slower under a higher load."""

    loads: tuple[str, ...]  # the parameters that set the load
    cost: str  # the key of a metric
    limits: dict[str, str]  # for the key of each latency, the parameter that bounds it


def rate(unit: str) -> Metric:
    name = unit.capitalize()
    return Metric(f"{unit}_per_second", f"{name}/s", f"{name}/second", f"{unit}/s", HIGHER, headline=True)


def efficiency(unit: str) -> Metric:
    name = f"{unit.capitalize()}/Wh"
    return Metric(f"{unit}_per_wh", name, name, f"{unit}/Wh", HIGHER, needs_energy=True, headline=True)


NODE_ENERGY = Metric("node_energy_wh", "Node energy (Wh)", "NodeEnergy(Wh)", "Wh", needs_energy=True)
# Of every workload, beside its rate and its efficiency. A new one goes last, and so does its column.
COMMON = (
    Metric("power_per_device_w", "W/device", "Power/Device(W)", "W", needs_energy=True, headline=True),
    Metric("energy_wh", "Energy (Wh)", "Energy(Wh)", "Wh", needs_energy=True),
    Metric("power_limit_w", "Power limit (W)", "PowerLimit(W)", "W"),
    Metric("time_per_iteration_s", "Time per step (s)", "Time/Iteration(s)", "s", LOWER),
    Metric("window_steps", "Steps in the window"),
    Metric("window_s", "Window (s)", unit="s"),
    Metric("step_median_s", "Median step (s)", unit="s", better=LOWER),
    Metric("step_spread_s", "Interquartile range of steps (s)", unit="s"),
    Metric("step_slowest_s", "Slowest step (s)", unit="s"),
    Metric("device_busy_percent", "Device busy (%)", unit="%"),
    Metric("host_queue_s", "Host's time to queue a step (s)", unit="s"),
    NODE_ENERGY,
)
LOSS = Metric("loss", "Loss", "Loss")  # of the last step
