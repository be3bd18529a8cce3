"""The report's section on power over time, read from the journals and thinned to what a chart can show."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.analysis.description import printable
from perjoule.analysis.repeats import RunGroup, Work
from perjoule.analysis.run import SensorTotal, StoredRun
from perjoule.core.errors import InputError
from perjoule.core.files import check_format
from perjoule.energy.channel import Channel
from perjoule.energy.journal import WHOLE, entries, window_spans
from perjoule.energy.plausible import counter_step, power_range
from perjoule.report.chart import DASH_DOT, DASHED, DOTTED, SOLID, Chart, ChartAxis, Curve, Dot, Guide, blend
from perjoule.report.content import Report
from perjoule.report.document import Section
from perjoule.report.ranking import runs_of
from perjoule.report.run_charts import PHASE_COLOURS, chart_of

_MOST_CHARTS = 8
MOST_DEVICES = 16
_LINES = (SOLID, DASHED, DOTTED, DASH_DOT)
_BINS = 250

Sample = tuple[float, float, float]  # time, watts and weight
Line = tuple[list[float], list[float]]  # seconds and watts; NaN where there is a gap


class PowerTrace(NamedTuple):
    lines: dict[SensorTotal, Line]
    phases: dict[str, list[tuple[float, float]]]


def power_section(report: Report) -> Section:
    section = Section("Power", anchor="power")
    settings = _by_interest(report)
    for setting in settings[:_MOST_CHARTS]:
        try:
            section.charts.append(_chart(setting, report.colours[setting.machine]))
        except InputError as error:
            section.notes.append(printable(error))
    if len(settings) > _MOST_CHARTS:
        section.notes.append(
            f"Power is drawn for {_MOST_CHARTS} of {len(settings)} settings. For another, report on its folder alone."
        )
    return section


def _by_interest(report: Report) -> list[RunGroup]:
    """Returns the settings that have samples. Those with a device to check come first, then each machine's fastest."""
    with_suspects = list({each.setting for each in report.suspects})
    suspect = {run.folder for run in runs_of(with_suspects)}
    seen: Counter[tuple[Work, str]] = Counter()
    order = {}
    for results in report.works:
        for setting in results.settings:
            if setting.metered and not setting.imported_from:
                seen[setting.work, setting.machine] += 1
                order[setting] = (setting.runs[0].folder not in suspect, seen[setting.work, setting.machine])
    return sorted(order, key=order.__getitem__)


def _chart(setting: RunGroup, colour: str) -> Chart:
    """Draws each sensor of a setting's median run, with the phases behind them."""
    runs = sorted(setting.metered, key=lambda run: run.metrics[setting.work.rate.key])
    run = runs[len(runs) // 2]
    trace = read_trace(run)
    remarks = []
    if len(runs) > 1:
        remarks.append(f"The median of {len(runs)} runs by speed.")
    if run.energy and len(run.energy.sensors) > MOST_DEVICES:
        remarks.append(f"The {MOST_DEVICES} highest and lowest of {len(run.energy.sensors)} sensors.")
    chart = chart_of([setting], "power", f"Power over time: {setting.label}", *remarks)

    shades = (colour, blend(colour, "#000000", 0.5), blend(colour, "#ffffff", 0.5))
    for number, (sensor, (seconds, watts)) in enumerate(trace.lines.items()):
        dots = list(map(Dot, seconds, watts))
        shade, line = shades[number % len(shades)], _LINES[number % len(_LINES)]
        chart.curves.append(Curve(_sensor_name(sensor), dots, shade, line, marker=""))
    phases = []
    for name, spans in trace.phases.items():
        shade = PHASE_COLOURS.get(name, blend(colour, "#ffffff", 0.45))
        phases += [Guide(name, start, end, shade) for start, end in spans]
    chart.x = ChartAxis("Seconds from the start of the steady phase", phases)
    chart.y = ChartAxis("Watts", from_zero=True)
    chart.height = 1.9
    return chart


def _sensor_name(sensor: SensorTotal) -> str:
    """Returns its host, what it measures and which of those it is, such as "node1 gpu 0"."""
    which = sensor.channel.rpartition(":")[2]
    return " ".join(dict.fromkeys((sensor.host, sensor.scope, which)))


def read_trace(run: StoredRun) -> PowerTrace:
    """Reads the power of a run's sensors. Of many, it takes those that drew the most and the least."""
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
            mine = {}
            for at, channel in enumerate(channels):
                key = (printable(header["host"]), printable(channel.device), channel.scope)
                if key in wanted:
                    mine[at] = wanted.pop(key)
            if not mine:
                continue
            spans, _ = window_spans(marks, path)
            start, end = spans.pop(WHOLE)[0]
            # Ranks meet before the window, so its start aligns them better than their hosts' clocks do.
            origin = spans[header["main_window"]][0][0]
            if not phases:
                for name, of_phase in spans.items():
                    phases[printable(name)] = [(begin - origin, until - origin) for begin, until in of_phase]
            width = max((end - start) / _BINS, 2 * header["interval_s"])
            for at, sensor in mine.items():
                lines[sensor] = _thinned(_watts(path, at, channels[at]), origin, width)
        except (KeyError, TypeError, ValueError, IndexError, OverflowError, OSError, ZeroDivisionError):
            raise InputError(f"{path} is damaged, so its run's power is not drawn.") from None
    if wanted:
        raise InputError(f"{run.folder} lacks a journal, so its power is not drawn.")
    return PowerTrace(dict(sorted(lines.items(), key=lambda line: (line[0].host, line[0].channel))), phases)


def _watts(path: Path, at: int, channel: Channel) -> Iterator[Sample]:
    """Yields a channel's power. A counter gives its mean rate since the last sample, weighed by that time."""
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
    """Averages the samples in bins of so many seconds. An empty bin leaves a gap."""
    bins: dict[int, Sample] = {}
    for moment, watts, weight in samples:
        at = math.floor((moment - origin) / width)
        sums = bins.get(at, (0.0, 0.0, 0.0))
        bins[at] = (sums[0] + (moment - origin) * weight, sums[1] + watts * weight, sums[2] + weight)
    gap = (math.nan, math.nan, 1.0)
    after_each = {at + 1 for at in bins}
    points = [bins.get(at, gap) for at in sorted(after_each.union(bins))]
    return [seconds / weight for seconds, _, weight in points], [watts / weight for _, watts, weight in points]
