"""The report's figures."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullLocator

from perjoule.analysis.costs import amount, per_amount
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.run import StoredRun
from perjoule.analysis.scaling import WEAK, ScalingSeries
from perjoule.core.metrics import Metric
from perjoule.core.statistics import Estimate, pareto_front
from perjoule.core.study_record import StudyChart
from perjoule.energy.channel import MEASURED
from perjoule.report.answer import ranked_first
from perjoule.report.canvas import COLOURS, INK, MARKERS, MUTED, Legend, Picture, shortened, tick
from perjoule.report.power import MOST_DEVICES, PowerTrace
from perjoule.report.wording import counted, energy_words, hardware_words, with_margin

MOST_BARS = 16
_MOST_SERIES = 8
ROW = 0.42  # inches
# Greys, since colours stand for machines. The steady phase has its machine's.
_PHASES = {"setup": "#c9d0d8", "compile": "#2b333d", "warmup": "#8793a1", "eval": "#55606d"}
_DASHES = ("-", "--", ":", "-.")


def subtitle_of(settings: Sequence[RunGroup], *remarks: str, energy: bool = True) -> str:
    parts = [settings[0].work.title, hardware_words(settings), *([energy_words(settings)] if energy else [])]
    unsteady = sum(setting.throughput.unsteady for setting in settings)
    warning = f"The window was not steady in {counted(unsteady, 'setting')}." if unsteady else ""
    return " ".join([f"{'; '.join(parts)}.", *filter(None, (*remarks, warning))])


def only(shown: int, of: int, which: str) -> str:
    return f"The {which} {shown} of {of}." if of > shown else ""


def error_bar(estimate: Estimate) -> Any:
    if estimate.low is None or estimate.high is None:
        return None
    return [[estimate.value - estimate.low], [estimate.high - estimate.value]]


def label_rows(axes: Axes, labels: Iterable[str]) -> None:
    """A label stands above its bar, where it has the figure's whole width."""
    rows = list(labels)
    for row, label in enumerate(rows):
        axes.text(0, row - 0.27, shortened(label, 72), va="bottom", size=8.5)
    axes.set_ylim(len(rows) - 0.55, -0.7)
    axes.set_yticks([])
    axes.grid(False)
    axes.spines["left"].set_visible(False)


def device_axis(axes: Axes, settings: Sequence[RunGroup]) -> None:
    axes.set(xscale="log", xlabel="Devices")
    counts = sorted({setting.traits["devices"] for setting in settings})
    axes.set_xticks(counts[:: 1 + len(counts) // 12])
    axes.xaxis.set_major_formatter(FuncFormatter(tick))
    axes.xaxis.set_minor_locator(NullLocator())


def _bar_label(setting: RunGroup, metric: Metric) -> str:
    label = f"{setting.label} (n = {len(setting.values(metric))})"
    return label if setting.trust(metric).judged else f"Not ranked: {label}"


def bars(settings: Sequence[RunGroup], metric: Metric, colours: dict[str, str]) -> Picture:
    work, energy = settings[0].work, metric.needs_energy
    best = [(setting, mean) for setting in ranked_first(settings, metric)[:MOST_BARS] if (mean := setting.mean(metric))]
    kind = settings[0].energy.kind if energy and settings[0].energy else MEASURED

    def draw(axes: Axes) -> Legend:
        # One wild interval must not squeeze the bars.
        longest = min(max(mean.high or mean.value for _, mean in best), 1.6 * max(mean.value for _, mean in best))
        for row, (setting, mean) in enumerate(best):
            colour = colours[setting.machine]
            hatch = None if setting.trust(metric).judged else "///"
            axes.barh(row, mean.value, 0.44, color=colour, alpha=0.85, hatch=hatch, edgecolor="white", linewidth=0)
            end = min(mean.high or mean.value, longest)
            if mean.low is not None:
                axes.plot([mean.low, end], [row, row], color=INK, marker="|", markersize=7, linewidth=1.1)
                if end != mean.high:
                    axes.plot(end, row, color=INK, marker=">", markersize=6)
            axes.text(end + longest * 0.03, row, with_margin(mean), va="center", size=8.5)
        label_rows(axes, (_bar_label(setting, metric) for setting, _ in best))
        axes.set(xlim=(0, longest * 1.36), xlabel=shortened(metric.title, 60))
        return []

    intervals = "Mean and 95% interval." if any(mean.high for _, mean in best) else "No interval."
    subtitle = subtitle_of([s for s, _ in best], intervals, only(len(best), len(settings), "best"), energy=energy)
    name, title = {
        work.rate: ("throughput", "Throughput"),
        work.efficiency: ("efficiency", "Energy efficiency" + ("" if kind == MEASURED else f" ({kind})")),
    }.get(metric, (metric.key, f"{metric.title}: {metric.better} is better"))
    return Picture(name, title, subtitle, draw, ROW * len(best) + 0.1)


def scaling(series: Sequence[ScalingSeries], colours: dict[str, str]) -> Picture:
    shown = sorted(series, key=lambda each: -len(each.settings))[:_MOST_SERIES]
    settings = [setting for each in shown for setting in each.settings]

    def draw(axes: Axes) -> Legend:
        legend, highest = [], 100.0
        axes.axhline(100, color=MUTED, linewidth=0.8, linestyle="--")
        for each, marker in zip(shown, MARKERS, strict=False):
            colour, dashes = colours[each.settings[0].machine], "-" if each.kind == WEAK else "-."
            points = [(setting.traits["devices"], each.percent(setting)) for setting in each.settings]
            x, y = [devices for devices, _ in points], [percent.value for _, percent in points]
            (line,) = axes.plot(x, y, dashes, color=colour, marker=marker)
            for devices, percent in points:
                axes.errorbar(devices, percent.value, error_bar(percent), color=colour, capsize=3)
                highest = max(highest, percent.value)
            legend.append((line, each.label))
        device_axis(axes, settings)
        axes.set(ylim=(0, highest * 1.15), ylabel="% of linear scaling")
        return legend

    remark = "Throughput per device, against the fewest devices."
    if any(each.lost for each in shown):
        remark += " A baseline leaves out runs that failed."
    if not all(setting.trust(setting.work.rate).judged for setting in settings):
        remark += " Some sizes cannot be judged."
    subtitle = subtitle_of(settings, remark, only(len(shown), len(series), "longest"), energy=False)
    return Picture("scaling", "Scaling efficiency", subtitle, draw)


def time_and_energy(settings: Sequence[RunGroup], colours: dict[str, str]) -> Picture:
    work = settings[0].work
    hours, kwh = [], []
    for setting in settings:
        seconds, watt_hours = per_amount(setting, work.rate), per_amount(setting, work.efficiency)
        assert seconds and watt_hours
        hours.append(seconds.scaled(1 / 3600))
        kwh.append(watt_hours.scaled(1 / 1000))
    best = pareto_front([(x.value, y.value) for x, y in zip(hours, kwh, strict=True)])
    # Of a long front, both ends and an even choice between them.
    steps = min(len(best), _MOST_SERIES) - 1
    named = [best[round(step * (len(best) - 1) / (steps or 1))] for step in range(steps + 1)]
    if len(settings) <= _MOST_SERIES:
        named += [at for at in range(len(settings)) if at not in best]

    def draw(axes: Axes) -> Legend:
        others = [at for at in range(len(settings)) if at not in named]
        (rest,) = axes.plot([hours[at].value for at in others], [kwh[at].value for at in others], ".", color="#9aa5b1")
        axes.plot([hours[at].value for at in best], [kwh[at].value for at in best], color=MUTED, linewidth=1)
        axes.set(xlim=(0, max(x.value for x in hours) * 1.15), ylim=(0, max(y.value for y in kwh) * 1.15))
        legend = []
        for at, marker in zip(named, MARKERS, strict=False):
            x, y, colour = hours[at], kwh[at], colours[settings[at].machine]
            point = axes.errorbar(
                x.value, y.value, error_bar(y), error_bar(x), color=colour, marker=marker, linewidth=1
            )
            point.lines[0].set_markerfacecolor(colour if at in best else "white")
            legend.append((point.lines[0], settings[at].label))
        axes.set(xlabel=f"Hours per {amount(work)[1]}", ylabel=f"kWh per {amount(work)[1]}")
        return [*legend, (rest, "other settings")] if others else legend

    remark = "Filled marks in colour: no other setting is lower in both time and energy."
    return Picture("frontier", "Pareto front of time and energy", subtitle_of(settings, remark), draw)


def energy_by_phase(settings: Sequence[RunGroup], colours: dict[str, str]) -> Picture | None:
    known = {}
    for setting in settings:
        runs = [run.energy.by_phase for run in setting.metered if run.energy]
        names = list(dict.fromkeys(name for run in setting.metered for name in run.phases_s))
        if names and all(run.get(name) is not None for run in runs for name in names):
            known[setting] = {name: sum(run[name] or 0 for run in runs) / len(runs) for name in names}
    shown = dict(list(known.items())[:MOST_BARS])
    if not shown:
        return None

    def draw(axes: Axes) -> Legend:
        longest = max(sum(phases.values()) for phases in shown.values()) or 1
        for row, (setting, phases) in enumerate(shown.items()):
            start = 0.0
            for name, watt_hours in phases.items():
                axes.barh(row, watt_hours, 0.44, left=start, color=_PHASES.get(name, colours[setting.machine]))
                start += watt_hours
            axes.text(start + longest * 0.02, row, with_margin(Estimate(start)), va="center", size=8.5)
        label_rows(axes, (setting.label for setting in shown))
        axes.set(xlim=(0, longest * 1.2), xlabel="Watt-hours of a run")
        names = dict.fromkeys(name for phases in shown.values() for name in phases)
        machines = dict.fromkeys(setting.machine for setting in shown)
        steady = [(Patch(color=colours[m]), f"steady, {m}" if len(machines) > 1 else "steady") for m in machines]
        return [*((Patch(color=_PHASES[name]), name) for name in names if name in _PHASES), *steady[:_MOST_SERIES]]

    remarks = "Only the steady phase counts in the other figures.", only(len(shown), len(settings), "first")
    return Picture("phases", "Energy by phase", subtitle_of(list(shown), *remarks), draw, ROW * len(shown) + 0.1)


def power_over_time(setting: RunGroup, run: StoredRun, trace: PowerTrace, colour: str) -> Picture:
    shades = [colour, *(tuple(0.5 * part + 0.5 * end for part in to_rgb(colour)) for end in (0, 1))]

    def draw(axes: Axes) -> Legend:
        legend: list[tuple[Any, str]] = []
        for number, (sensor, (seconds, watts)) in enumerate(trace.lines.items()):
            dashes, shade = _DASHES[number % len(_DASHES)], shades[number % len(shades)]
            (line,) = axes.plot(seconds, watts, dashes, color=shade, linewidth=1)
            legend.append((line, f"{sensor.host} {sensor.channel}"))
        for name, spans in trace.phases.items():
            fill: dict[str, Any] = {"facecolor": _PHASES.get(name, colour), "alpha": 0.3 if name in _PHASES else 0.1}
            widths = [(start, end - start) for start, end in spans]
            axes.broken_barh(widths, (0, 1), transform=axes.get_xaxis_transform(), **fill)
            legend.append((Patch(**fill), name))
        axes.margins(x=0, y=0)
        axes.grid(False)
        axes.set(ylim=(0, axes.get_ylim()[1] * 1.12), xlabel="Seconds from the start of the window", ylabel="Watts")
        return legend

    devices = len(run.energy.sensors) if run.energy else 0
    choice = f"The {MOST_DEVICES} highest and lowest of {devices} sensors." if devices > MOST_DEVICES else ""
    which = f"The median of {len(setting.metered)} runs by throughput." if len(setting.metered) > 1 else ""
    return Picture("power", f"Power over time: {setting.label}", subtitle_of([setting], which, choice), draw, 1.9)


def study_chart(chart: StudyChart, kind: str, subtitle: str) -> Picture:
    def draw(axes: Axes) -> Legend:
        legend = []
        series = [*((*line, True) for line in chart.lines.items()), *((*dots, False) for dots in chart.dots.items())]
        for number, (name, points, joined) in enumerate(series):
            marker = MARKERS[number % len(MARKERS)] if not joined or len(points) < 12 else None
            style: dict[str, Any] = {"marker": marker, "markersize": 4.5, "linestyle": "-" if joined else ""}
            x, y = [point[0] for point in points], [point[1] for point in points]
            (line,) = axes.plot(x, y, color=COLOURS[number % len(COLOURS)], **style)
            legend.append((line, name))
        axes.set(xlabel=shortened(chart.x_label, 60), ylabel=shortened(chart.y_label, 40))
        return legend[:24]

    return Picture(kind, chart.title, subtitle, draw, 2.6)
