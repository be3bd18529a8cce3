"""A run's power over time, from its journals, thinned to what a figure can show."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.analysis.description import printable
from perjoule.analysis.run import SensorTotal, StoredRun
from perjoule.core.errors import InputError
from perjoule.core.files import check_format
from perjoule.energy.channel import Channel
from perjoule.energy.journal import WHOLE, entries, window_spans
from perjoule.energy.plausible import counter_step, power_range

MOST_DEVICES = 16
_BINS = 250

Sample = tuple[float, float, float]  # time, watts and weight
Line = tuple[list[float], list[float]]  # seconds and watts; NaN where there is a gap


class PowerTrace(NamedTuple):
    lines: dict[SensorTotal, Line]
    phases: dict[str, list[tuple[float, float]]]


def read_trace(run: StoredRun) -> PowerTrace:
    """Of many devices, those that drew the most and the least."""
    assert run.energy
    sensors = sorted(run.energy.sensors, key=lambda sensor: sensor.energy_wh or 0)
    if len(sensors) > MOST_DEVICES:
        sensors = sensors[: MOST_DEVICES // 2] + sensors[-MOST_DEVICES // 2 :]
    wanted = {(sensor.host, sensor.device, sensor.scope): sensor for sensor in sensors}
    lines: dict[SensorTotal, Line] = {}
    phases: dict[str, list[tuple[float, float]]] = {}
    folder = run.unpacked or run.folder
    for path in sorted(folder.glob("*.journal.jsonl"), key=lambda path: (len(path.name), path.name)):
        try:
            marks = entries(path, b"{")
            header = check_format(next(marks, None), "energy-journal", path)
            channels = [Channel(**channel) for channel in header["channels"]]
            keys = [(printable(header["host"]), printable(c.device), c.scope) for c in channels]
            mine = {at: wanted.pop(key) for at, key in enumerate(keys) if key in wanted}
            if not mine:
                continue
            spans, _ = window_spans(marks, path)
            start, end = spans.pop(WHOLE)[0]
            # Ranks meet before the window, so its start aligns them better than their hosts' clocks do.
            origin = spans[header["main_window"]][0][0]
            if not phases:
                phases = {printable(n): [(a - origin, b - origin) for a, b in found] for n, found in spans.items()}
            width = max((end - start) / _BINS, 2 * header["interval_s"])
            for at, sensor in mine.items():
                lines[sensor] = _thinned(_watts(path, at, channels[at]), origin, width)
        except (KeyError, TypeError, ValueError, IndexError, OverflowError, OSError, ZeroDivisionError):
            raise InputError(f"{path} is damaged, so its run's power is not drawn.") from None
    if wanted:
        raise InputError(f"{run.folder} lacks a journal, so its power is not drawn.")
    return PowerTrace(dict(sorted(lines.items(), key=lambda line: (line[0].host, line[0].channel))), phases)


def _watts(path: Path, at: int, channel: Channel) -> Iterator[Sample]:
    """A counter gives its mean rate since the last sample, weighed by that time."""
    before: Any = None
    possible = power_range(channel)
    for moment, *readings in entries(path, b"["):
        watts, joules, _ = readings[at]
        if watts is not None and not possible.holds(watts):
            watts = None
        if watts is not None:
            yield moment, watts, 1.0
        elif joules is not None and before and moment > before[0]:
            seconds = moment - before[0]
            step = counter_step(channel, before[1], joules, seconds)
            if step is not None:
                yield moment - seconds / 2, step / seconds, seconds
        before = (moment, joules) if watts is None and joules is not None else None


def _thinned(samples: Iterator[Sample], origin: float, width: float) -> Line:
    bins: dict[int, Sample] = {}
    for moment, watts, weight in samples:
        at = math.floor((moment - origin) / width)
        sums = bins.get(at, (0.0, 0.0, 0.0))
        bins[at] = (sums[0] + (moment - origin) * weight, sums[1] + watts * weight, sums[2] + weight)
    gap = (math.nan, math.nan, 1.0)
    points = [bins.get(at, gap) for at in sorted({*bins, *(at + 1 for at in bins)})]
    return [seconds / weight for seconds, _, weight in points], [watts / weight for _, watts, weight in points]
