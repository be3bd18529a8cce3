"""The charts that set the settings of one work against each other. A chart with nothing to compare is None."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from perjoule.analysis.costs import amount, per_amount
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.scaling import WEAK, ScalingSeries
from perjoule.core.metrics import Metric
from perjoule.core.statistics import Estimate, pareto_front
from perjoule.energy.channel import MEASURED
from perjoule.report.chart import (
    DASH_DOT,
    FAINT,
    MARKERS,
    MUTED,
    SOLID,
    Bar,
    BarPart,
    Chart,
    ChartAxis,
    Curve,
    Dot,
    Guide,
    tick_text,
)
from perjoule.report.ranking import machines_of, ranked_first, runs_of
from perjoule.report.wording import counted, energy_words, hardware_words, number, sensor_words, with_margin

MOST_BARS = 16
_MOST_CURVES = len(MARKERS)
# Greys, since colours stand for machines. The steady phase has its machine's.
PHASE_COLOURS = {"setup": "#c9d0d8", "compile": "#2b333d", "warmup": "#8793a1", "eval": "#55606d"}


def chart_of(settings: Sequence[RunGroup], name: str, title: str, *remarks: str, energy: bool = True) -> Chart:
    """Returns an empty chart that says what ran, on what, and how its energy is known."""
    about = [settings[0].work.title, hardware_words(settings)]
    if energy:
        about.append(energy_words(settings))
    sentences = [f"{'; '.join(about)}.", *filter(None, remarks)]
    if unsteady := sum(run.throughput.unsteady for run in runs_of(settings)):
        sentences.append(f"The speed was not steady in {counted(unsteady, 'run')}.")
    return Chart(name, title, " ".join(sentences), source=sensor_words(settings) if energy else "")


def only(shown: int, of: int, which: str) -> str:
    """Says so if a chart leaves something out."""
    return f"The {which} {shown} of {of}." if of > shown else ""


def device_axis(settings: Sequence[RunGroup]) -> ChartAxis:
    counts = sorted({setting.traits["devices"] for setting in settings})
    ticks = {count: tick_text(count) for count in counts[:: 1 + len(counts) // 12]}
    return ChartAxis("Devices", logarithmic=True, ticks=ticks)


def bars(settings: Sequence[RunGroup], metric: Metric, colours: dict[str, str]) -> Chart | None:
    """Draws one metric of each setting, the best first."""
    shown, drawn = [], []
    for setting in ranked_first(settings, metric)[:MOST_BARS]:
        if mean := setting.mean(metric):
            judged = setting.trust(metric).judged
            label = f"{setting.label} ({counted(len(setting.values(metric)), 'run')})"
            label = label if judged else f"Not ranked: {label}"
            drawn.append(Bar(label, mean, with_margin(mean), colours[setting.machine], hatched=not judged))
            shown.append(setting)
    if len(drawn) < 2:
        return None
    intervals = "Mean and 95% interval." if any(bar.figure.high for bar in drawn) else "No interval."
    remarks = intervals, only(len(drawn), len(settings), "best")
    chart = chart_of(shown, *_name_and_title(shown[0], metric), *remarks, energy=metric.needs_energy)
    chart.x, chart.bars = ChartAxis(metric.title), drawn
    return chart


def _name_and_title(setting: RunGroup, metric: Metric) -> tuple[str, str]:
    speed, efficiency = setting.leading
    if metric == speed:
        return "throughput", "Speed"
    if metric != efficiency:
        return metric.key, f"{metric.title}: {metric.better} is better"
    if setting.energy and setting.energy.kind != MEASURED:
        return "efficiency", f"Energy efficiency ({setting.energy.kind})"
    return "efficiency", "Energy efficiency"


def each_run(setting: RunGroup, colour: str) -> Chart | None:
    """Draws the speed of each repeat, which shows the noise."""
    rate = setting.work.rate
    values, mean = setting.values(rate), setting.mean(rate)
    if not mean or len(values) < 2:
        return None
    chart = chart_of([setting], "runs", "Speed of each run", energy=False)
    chart.curves = [Curve("", [Dot(run, value) for run, value in enumerate(values, 1)], colour, line="")]
    runs = range(1, len(values) + 1, 1 + len(values) // 10)
    chart.x = ChartAxis("Run", ticks={run: str(run) for run in runs})
    chart.y = ChartAxis(rate.title, [Guide(f"mean {number(mean.value)}", mean.value)], limits=(0, 1.2 * max(values)))
    chart.height = 1.9
    return chart


def scaling(all_series: Sequence[ScalingSeries], colours: dict[str, str]) -> Chart | None:
    """Draws the longest series' efficiency by their number of devices."""
    shown = sorted(all_series, key=lambda series: -len(series.settings))[:_MOST_CURVES]
    if not shown:
        return None
    settings = []
    for series in shown:
        settings += series.settings
    remarks = ["Throughput per device, against the fewest devices."]
    if any(series.lost for series in shown):
        remarks.append("A baseline leaves out runs that failed.")
    if not all(setting.trust(setting.work.rate).judged for setting in settings):
        remarks.append("Some sizes cannot be judged.")
    remarks.append(only(len(shown), len(all_series), "longest"))
    chart = chart_of(settings, "scaling", "Scaling efficiency", *remarks, energy=False)
    for series, marker in zip(shown, MARKERS, strict=False):
        dots = [Dot(setting.traits["devices"], series.percent(setting)) for setting in series.settings]
        line = SOLID if series.kind == WEAK else DASH_DOT
        chart.curves.append(Curve(series.label, dots, colours[series.settings[0].machine], line, marker))
    chart.x = device_axis(settings)
    chart.y = ChartAxis("% of linear scaling", [Guide("", 100)], from_zero=True)
    return chart


def time_and_energy(settings: Sequence[RunGroup], colours: dict[str, str]) -> Chart | None:
    """Draws what a fixed amount of work takes, and joins the settings that no other beats in both."""
    if len(settings) < 2:
        return None
    work, dots = settings[0].work, []
    for setting in settings:
        seconds, watt_hours = per_amount(setting, work.rate), per_amount(setting, work.efficiency)
        assert seconds and watt_hours
        dots.append(Dot(seconds.scaled(1 / 3600), watt_hours.scaled(1 / 1000)))
    front = pareto_front([dot.position for dot in dots])
    named = _spread_out(front)
    if len(settings) <= _MOST_CURVES:
        named += [at for at in range(len(settings)) if at not in front]

    remark = "Filled marks in colour: no other setting is lower in both time and energy."
    chart = chart_of(settings, "frontier", "Pareto front of time and energy", remark)
    if others := [Dot(*dot.position) for at, dot in enumerate(dots) if at not in named]:
        chart.curves.append(Curve("other settings", others, FAINT, line="", marker="."))
    chart.curves.append(Curve("", [Dot(*dots[at].position) for at in front], MUTED, marker=""))
    for at, marker in zip(named, MARKERS, strict=False):
        colour = colours[settings[at].machine]
        chart.curves.append(Curve(settings[at].label, [dots[at]], colour, "", marker, hollow=at not in front))
    chart.x = ChartAxis(f"Hours per {amount(settings[0])[1]}", from_zero=True)
    chart.y = ChartAxis(f"kWh per {amount(settings[0])[1]}", from_zero=True)
    return chart


def _spread_out(front: list[int]) -> list[int]:
    """Returns both ends of a long front, and an even choice between them."""
    if len(front) <= _MOST_CURVES:
        return list(front)
    stride = (len(front) - 1) / (_MOST_CURVES - 1)
    return [front[round(step * stride)] for step in range(_MOST_CURVES)]


def energy_by_phase(settings: Sequence[RunGroup], colours: dict[str, str]) -> Chart | None:
    """Draws a stacked bar for each setting, or a bar for each phase of a single one."""
    phases_of = {setting: _mean_phases(setting) for setting in settings}
    shown = [setting for setting in settings if phases_of[setting]][:MOST_BARS]
    if not shown:
        return None
    remarks = "Only the steady phase counts in the other figures.", only(len(shown), len(settings), "first")
    chart = chart_of(shown, "phases", "Energy by phase", *remarks)
    chart.x = ChartAxis("Watt-hours of a run")
    if len(shown) == 1:
        for name, watt_hours in phases_of[shown[0]].items():
            colour = PHASE_COLOURS.get(name, colours[shown[0].machine])
            chart.bars.append(Bar(name, Estimate(watt_hours), number(watt_hours), colour))
        return chart if len(chart.bars) > 1 else None
    several_machines = len(machines_of(shown)) > 1
    for setting in shown:
        steady = f"steady, {setting.machine}" if several_machines else "steady"
        parts = []
        for name, watt_hours in phases_of[setting].items():
            if name in PHASE_COLOURS:
                parts.append(BarPart(name, watt_hours, PHASE_COLOURS[name]))
            else:
                parts.append(BarPart(steady, watt_hours, colours[setting.machine]))
        total = sum(part.size for part in parts)
        chart.bars.append(Bar(setting.label, Estimate(total), number(total), parts=parts))
    return chart


def _mean_phases(setting: RunGroup) -> dict[str, float]:
    """Returns the mean watt-hours of each phase, or nothing if a run lacks one of them."""
    names: list[str] = []
    for run in setting.metered:
        names += run.phases_s
    means = {}
    for name in dict.fromkeys(names):
        values = [run.energy.by_phase.get(name) for run in setting.metered if run.energy]
        if None in values:
            return {}
        means[name] = fmean(value or 0 for value in values)
    return means
